---
- name: Examine the drives
  nvmeopf_step:
    step: bind_drives
    drives: "{{ nvmeopf.drives }}"
    take: "{{ nvmeopf.take_drives }}"
    after_stop: "{{ nvmeopf.may_stop_targets }}"
  check_mode: true
  diff: false
  changed_when: false
  when: nvmeopf.drives | length > 0 or nvmeopf.had_drives
