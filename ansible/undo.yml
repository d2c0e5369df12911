---
# Removes what deploy.yml put on the nodes, but for packages. Tenants' data and the store stay.
- name: Undo the deployment of nvmeopf
  hosts: >-
    {{ groups.nvmeopf_nodes if 'nvmeopf_nodes' in groups
       else undef(hint='Give a cluster file with -i, and set ANSIBLE_CONFIG to our ansible.cfg') }}
  gather_facts: false
  become: "{{ facts_needs_sudo | default(false) }}"
  vars:
    node: "{{ ansible_facts.nvmeopf }}"
    settings: "{{ facts_control.settings }}"
    agent: "{{ lookup('ansible.builtin.pipe', 'base64 ' ~ facts_control.agent | quote) }}"
    is_undo: true
  tasks:
    - name: Gather facts
      ansible.builtin.import_role:
        name: facts
    - name: Refuse running targets before anything changes
      nvmeopf_stop_targets:
        force: "{{ settings.stop_targets }}"
        agent: "{{ agent }}"
      check_mode: true
      diff: false
      changed_when: false
    # Before the targets, which it would start again.
    - name: Remove the API
      ansible.builtin.include_role:
        name: api
        tasks_from: undo
      when: node.has_api
    - name: Stop the targets
      nvmeopf_stop_targets:
        force: "{{ settings.stop_targets }}"
        agent: "{{ agent }}"
    - name: Give back the drives and the hugepages
      ansible.builtin.import_role:
        name: drives
      vars:
        drives_wanted: {}
        drives_hugepages: {}
        drives_assume_stopped: "{{ settings.stop_targets }}"
    - name: Restore the network
      ansible.builtin.import_role:
        name: network
      vars:
        network_is_tuned: false
    - name: Remove the units
      ansible.builtin.import_role:
        name: units
        tasks_from: undo
    - name: Remove /opt/nvmeopf
      ansible.builtin.file:
        path: /opt/nvmeopf
        state: absent
      diff: false
