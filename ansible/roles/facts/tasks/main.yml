---
- name: Log in
  ansible.builtin.raw: echo "uid=$(id -u)."; if test -x /usr/bin/python3; then echo has-python; fi
  become: false
  check_mode: false
  changed_when: false
  register: facts_login

# A bare node may have no sudo, which root does not need.
- name: Decide on sudo
  ansible.builtin.set_fact:
    facts_needs_sudo: "{{ 'uid=0.' not in facts_login.stdout }}"

- name: Check the variables, and describe the control machine
  nvmeopf_control:
  register: facts_control

- name: Handle a node without Python
  ansible.builtin.include_tasks: python.yml
  when: "'has-python' not in facts_login.stdout"

- name: Gather the node's facts
  ansible.builtin.import_tasks: gather.yml
