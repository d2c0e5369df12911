---
- name: Make the folder for state
  ansible.builtin.file:
    path: /var/lib/nvmeopf
    state: directory
    mode: "0700"

- name: Install the units and what runs at boot
  ansible.builtin.copy:
    src: "{{ item.src }}"
    dest: "{{ item.dest }}"
    mode: "0644"
  loop:
    - {src: "{{ facts_control.agent }}", dest: /opt/nvmeopf/boot.pyz}
    - {src: nvmeopf-node.service, dest: /etc/systemd/system/}
    - {src: nvmeopf-target@.service, dest: /etc/systemd/system/}
  loop_control:
    label: "{{ item.src | basename }}"
  register: units_files

# In check mode the unit may not be there.
- name: Enable the node's unit
  ansible.builtin.systemd_service:
    name: nvmeopf-node.service
    daemon_reload: "{{ units_files is changed }}"
    enabled: true
    state: started
  when: node.has_systemd and not (ansible_check_mode and units_files is changed)
