---
- name: Note that drives cannot be bound
  ansible.builtin.debug:
    msg: >-
      /sys is read-only here, so there are no hugepages and no binding of
      {{ cluster_node.drives.values() | join(', ') }}
  when: cluster_node.drives | length > 0 and not node.can_write_sys

- name: Examine the drives
  nvmeopf_drives:
    drives: "{{ drives_wanted }}"
    take: "{{ settings.take_drives }}"
    agent: "{{ agent }}"
  check_mode: true
  diff: false
  changed_when: false
  when: drives_wanted | length > 0 or 'drives' in node.records
