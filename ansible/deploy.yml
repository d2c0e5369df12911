---
# Takes the nodes of a cluster file from bare to ready. See docs/guides/deploy.md.
#
# The roles read these variables:
#   cluster_node   what the cluster file asks of the node, from inventory_plugins/cluster_file.py
#   node           what the node is and has, from library/nvmeopf_facts.py
#   facts_control  what the control machine has, from action_plugins/nvmeopf_control.py
#   settings       the user's nvmeopf_ variables, checked, with their defaults and without the prefix
#   agent          our code for nodes, which each module in library/ is given
- name: Deploy nvmeopf
  hosts: >-
    {{ groups.nvmeopf_nodes if 'nvmeopf_nodes' in groups
       else undef(hint='Give a cluster file with -i, and set ANSIBLE_CONFIG to our ansible.cfg') }}
  gather_facts: false
  become: "{{ facts_needs_sudo | default(false) }}"
  vars:
    node: "{{ ansible_facts.nvmeopf }}"
    settings: "{{ facts_control.settings }}"
    agent: "{{ lookup('ansible.builtin.pipe', 'base64 ' ~ facts_control.agent | quote) }}"
  roles:
    - facts
    - checks
    - packages
    - datapath
    - network
    - drives
    - units
    - api
