---
- name: Look for the API's unit
  ansible.builtin.stat:
    path: /etc/systemd/system/nvmeopf-api.service
  register: api_unit

- name: Stop the API
  ansible.builtin.systemd_service:
    name: nvmeopf-api.service
    enabled: false
    state: stopped
  when: node.has_systemd and api_unit.stat.exists

- name: Take the command off the PATH
  ansible.builtin.file:
    path: /usr/local/bin/nvmeopf
    state: absent
  when: not node.has_other_command

- name: Remove the API's files
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop:
    - /etc/systemd/system/nvmeopf-api.service
    - /opt/nvmeopf/nvmeopf
    - /opt/nvmeopf/venv
    - /opt/nvmeopf/previous-venv
    - /opt/nvmeopf/venvs
  diff: false

- name: Have systemd forget the API
  ansible.builtin.systemd_service:
    daemon_reload: true
  when: node.has_systemd and api_unit.stat.exists
