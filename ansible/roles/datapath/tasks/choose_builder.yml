---
- name: Build on the first node that needs this build
  ansible.builtin.include_tasks: build.yml
  when:
    - datapath_build.archive is not file
    - inventory_hostname == datapath_alike | first
  vars:
    datapath_alike: >-
      {{ ansible_play_hosts | map('extract', hostvars)
         | selectattr('datapath_build.is_new')
         | selectattr('datapath_build.archive', '==', datapath_build.archive)
         | map(attribute='inventory_hostname') | list }}
