---
- name: Gather the node's facts
  nvmeopf_facts:
    spdk_prefix: >-
      {{ '' if is_undo is defined else (cluster_node.spdk_prefix or settings.spdk_prefix or '') }}
    agent: "{{ agent }}"
