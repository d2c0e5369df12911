---
- name: Install the API
  ansible.builtin.include_tasks: install.yml
  when: nvmeopf.api | length > 0

- name: Remove the API
  ansible.builtin.include_tasks: undo.yml
  when: nvmeopf.api | length == 0 and nvmeopf.had_api
