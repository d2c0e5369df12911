---
# Refuses an unsuitable node before anything is changed on it.
- name: Require Debian or Ubuntu
  ansible.builtin.fail:
    msg: it runs {{ node.system.distribution }}, and not Debian or Ubuntu
  when: node.system.distribution not in ['debian', 'ubuntu']

- name: Require x86-64
  ansible.builtin.fail:
    msg: its CPU is {{ node.system.architecture }}, and the data path needs x86_64
  when: node.system.architecture != 'x86_64'

- name: Require the instructions that DPDK needs
  ansible.builtin.fail:
    msg: >-
      its CPU lacks {{ checks_missing_flags | join(', ') }}, which DPDK needs.
      A virtual machine may need a newer CPU model
  vars:
    checks_missing_flags: >-
      {{ ['ssse3', 'sse4_1', 'sse4_2', 'popcnt'] | reject('in', node.cpu_flags) | list }}
  when: checks_missing_flags | length > 0

- name: Note that there is no systemd
  ansible.builtin.debug:
    msg: systemd does not run here, so nothing is restarted, or started at boot
  when: not node.has_systemd

- name: Check what the API needs
  ansible.builtin.include_role:
    name: api
    tasks_from: check
  when: cluster_node.has_api

- name: Check the drives
  ansible.builtin.import_role:
    name: drives
    tasks_from: check
