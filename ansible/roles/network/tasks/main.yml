---
# Both steps also put back what the plan no longer has.
- name: Set the kernel's network settings
  nvmeopf_step:
    step: tune_sysctls
    exactly: "{{ nvmeopf.network.exactly }}"
    at_least: "{{ nvmeopf.network.at_least }}"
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
  nvmeopf_step:
    step: tune_link
    address: "{{ nvmeopf.network.address }}"
    settings: "{{ nvmeopf.network.link }}"
