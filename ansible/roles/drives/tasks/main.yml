---
# Each task also gives back what an earlier run took and is no longer wanted.
- name: Set the hugepages
  nvmeopf_hugepages:
    needs: "{{ drives_hugepages }}"
    agent: "{{ agent }}"
  when: drives_hugepages | length > 0 or 'hugepages' in node.records

- name: Set the drives' drivers
  nvmeopf_drives:
    drives: "{{ drives_wanted }}"
    take: "{{ settings.take_drives }}"
    assume_stopped: "{{ drives_assume_stopped }}"
    agent: "{{ agent }}"
  when: drives_wanted | length > 0 or 'drives' in node.records
