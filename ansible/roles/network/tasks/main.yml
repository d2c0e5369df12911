---
# Our two modules also restore what an earlier run set and is no longer wanted.
- name: Set the kernel's network settings
  nvmeopf_sysctls:
    exactly: "{{ network_sysctls_exactly | combine(settings.sysctls) if network_is_tuned else {} }}"
    at_least: "{{ network_sysctls_at_least if network_is_tuned else {} }}"
    agent: "{{ agent }}"
  register: network_sysctls

- name: Keep them through a reboot
  ansible.builtin.template:
    src: sysctl.conf.j2
    dest: /etc/sysctl.d/60-nvmeopf.conf
    mode: "0644"
  when: network_sysctls.in_force | length > 0

- name: Keep none through a reboot
  ansible.builtin.file:
    path: /etc/sysctl.d/60-nvmeopf.conf
    state: absent
  when: network_sysctls.in_force | length == 0

- name: Set up the interface
  nvmeopf_interface:
    address: "{{ cluster_node.address }}"
    settings: "{{ network_interface }}"
    agent: "{{ agent }}"
  when: network_interface | length > 0 or 'link' in node.records
