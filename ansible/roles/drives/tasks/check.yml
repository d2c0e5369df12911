---
- name: Examine the drives
  nvmeopf_step:
    step: bind_drives
    drives: "{{ nvmeopf.drives }}"
    take: "{{ nvmeopf.take_drives }}"
  check_mode: true
  diff: false
  changed_when: false
  when: nvmeopf.drives | length > 0
