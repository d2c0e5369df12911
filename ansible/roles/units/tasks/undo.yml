---
- name: Look for the node's unit
  ansible.builtin.stat:
    path: /etc/systemd/system/nvmeopf-node.service
  register: units_node
  when: node.has_systemd

- name: Disable the node's unit
  ansible.builtin.systemd_service:
    name: nvmeopf-node.service
    enabled: false
    state: stopped
  when: node.has_systemd and units_node.stat.exists

- name: Remove the units
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop:
    - /etc/systemd/system/nvmeopf-node.service
    - /etc/systemd/system/nvmeopf-target@.service
    - /run/nvmeopf
  register: units_files

- name: Have systemd forget them # noqa: no-handler
  ansible.builtin.systemd_service:
    daemon_reload: true
  when: node.has_systemd and units_files is changed
