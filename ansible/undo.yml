---
# Removes what deploy.yml put on the nodes, but for packages. Tenants' data and the store stay.
- name: Undo the deployment of nvmeopf
  hosts: >-
    {{ groups.nvmeopf_nodes if 'nvmeopf_nodes' in groups
       else undef(hint='Give a cluster file with -i, and set ANSIBLE_CONFIG to our ansible.cfg') }}
  gather_facts: false
  become: "{{ survey_needs_sudo | default(false) }}"
  vars:
    nvmeopf: "{{ survey_result.plan }}"
  tasks:
    - name: Survey the node
      ansible.builtin.import_role:
        name: survey
      vars:
        survey_for_undo: true
    - name: Refuse running targets before anything changes
      nvmeopf_step:
        step: stop_targets
        may_stop: "{{ nvmeopf.may_stop_targets }}"
      check_mode: true
      diff: false
      changed_when: false
    # Before the targets, which it would start again.
    - name: Remove the API
      ansible.builtin.include_role:
        name: api
        tasks_from: undo
      when: nvmeopf.had_api
    - name: Stop the targets
      nvmeopf_step:
        step: stop_targets
        may_stop: "{{ nvmeopf.may_stop_targets }}"
    # The plan of an undo has no drives and no tuning.
    - name: Give back the drives
      ansible.builtin.import_role:
        name: drives
    - name: Restore the network
      ansible.builtin.import_role:
        name: network
    - name: Remove the units
      ansible.builtin.import_role:
        name: units
        tasks_from: undo
    - name: Remove /opt/nvmeopf
      ansible.builtin.file:
        path: /opt/nvmeopf
        state: absent
      diff: false
