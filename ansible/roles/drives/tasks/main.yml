---
# Both also give back what the plan no longer has.
- name: Set the hugepages
  nvmeopf_step:
    step: reserve_hugepages
    needs: "{{ nvmeopf.hugepages }}"

- name: Set the drives' drivers
  nvmeopf_step:
    step: bind_drives
    drives: "{{ nvmeopf.drives }}"
    take: "{{ nvmeopf.take_drives }}"
    after_stop: "{{ nvmeopf.may_stop_targets }}"
