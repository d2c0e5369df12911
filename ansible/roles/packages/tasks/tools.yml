---
# A node that cannot get these still serves tenants, and runs our own load generator.
- name: Install the tools for kernel hosts and experiments
  ansible.builtin.apt:
    name: "{{ packages_missing_tools }}"
    update_cache: true
    update_cache_retries: 1
    install_recommends: false
    lock_timeout: 300
  when: not ansible_check_mode
  register: packages_tools_result
  ignore_errors: true

- name: Install the tools (check mode)
  ansible.builtin.debug:
    var: packages_missing_tools
  changed_when: true
  when: ansible_check_mode
