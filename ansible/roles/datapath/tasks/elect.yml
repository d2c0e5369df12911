---
- name: Build on the first node that needs it
  ansible.builtin.include_tasks: build.yml
  when:
    - nvmeopf.build.archive is not file
    - inventory_hostname == datapath_alike | first
  vars:
    datapath_alike: >-
      {{ ansible_play_hosts | map('extract', hostvars)
         | selectattr('survey_result.plan.build.is_new')
         | selectattr('survey_result.plan.build.archive', '==', nvmeopf.build.archive)
         | map(attribute='inventory_hostname') | list }}
