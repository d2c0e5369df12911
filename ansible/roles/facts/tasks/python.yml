---
- name: Install Python, and then all the rest
  ansible.builtin.debug:
    msg: Check mode can tell no more of a node without Python.
  changed_when: true
  when: ansible_check_mode and is_undo is not defined

- name: Leave the node as it is
  ansible.builtin.meta: end_host
  when: ansible_check_mode or is_undo is defined

- name: Install Python
  ansible.builtin.raw: >-
    export DEBIAN_FRONTEND=noninteractive; apt-get -q update;
    apt-get -qy -o DPkg::Lock::Timeout=300 install --no-install-recommends python3 python3-apt
  changed_when: true
