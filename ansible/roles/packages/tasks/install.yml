---
# Installs the list packages_missing. A node that lacks none needs no mirror.
- name: Install packages
  ansible.builtin.apt:
    name: "{{ packages_missing }}"
    update_cache: true
    install_recommends: false
    lock_timeout: 300
  when: packages_missing | length > 0 and not ansible_check_mode

# On a bare node, apt's own check mode fails for want of package lists.
- name: Install packages (check mode)
  ansible.builtin.debug:
    var: packages_missing
  changed_when: true
  when: packages_missing | length > 0 and ansible_check_mode
