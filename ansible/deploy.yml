---
# Takes the nodes of a cluster file from bare to ready. See docs/guides/deploy.md.
- name: Deploy nvmeopf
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
    - name: Refuse unsuitable drives before anything changes
      ansible.builtin.import_role:
        name: drives
        tasks_from: check
    - name: Install packages
      ansible.builtin.import_role:
        name: packages
      vars:
        packages_missing: "{{ nvmeopf.packages }}"
    - name: Install the tools
      ansible.builtin.include_role:
        name: packages
        tasks_from: tools
      when: nvmeopf.tools | length > 0
    - name: Install the data path
      ansible.builtin.import_role:
        name: datapath
    - name: Tune the network
      ansible.builtin.import_role:
        name: network
    - name: Prepare the drives
      ansible.builtin.import_role:
        name: drives
    - name: Install the units
      ansible.builtin.import_role:
        name: units
    - name: Install or remove the API
      ansible.builtin.import_role:
        name: api
