---
- name: Log in
  ansible.builtin.raw: echo "uid=$(id -u)."; if test -x /usr/bin/python3; then echo has-python; fi
  become: false
  check_mode: false
  changed_when: false
  register: survey_login

# A bare node may have no sudo, which root does not need.
- name: Decide on sudo
  ansible.builtin.set_fact:
    survey_needs_sudo: "{{ 'uid=0.' not in survey_login.stdout }}"

- name: Handle a node without Python
  ansible.builtin.include_tasks: python.yml
  when: "'has-python' not in survey_login.stdout"

- name: Survey the node and make its plan
  nvmeopf_plan:
    undo: "{{ survey_for_undo | default(false) }}"
  register: survey_result
