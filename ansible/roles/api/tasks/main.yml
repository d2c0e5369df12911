---
- name: Install the API
  ansible.builtin.include_tasks: install.yml
  when: cluster_node.has_api

- name: Remove the API
  ansible.builtin.include_tasks: undo.yml
  when: node.has_api and not cluster_node.has_api
