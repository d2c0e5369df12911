---
- name: Install the data path's libraries
  ansible.builtin.include_tasks: install.yml
  vars:
    packages_missing: "{{ packages_needed | reject('in', node.packages) | list }}"
  when: packages_missing | length > 0

- name: Install the tools
  ansible.builtin.include_tasks: tools.yml
  when: settings.install_tools and packages_missing_tools | length > 0
