---
- name: Bring a new build to the node
  ansible.builtin.include_tasks: bring.yml
  when: nvmeopf.build.is_new and not ansible_check_mode

- name: Try the build, switch to it, and prune older ones
  nvmeopf_step:
    step: use_build
    name: "{{ nvmeopf.build.name }}"
    is_new: "{{ nvmeopf.build.is_new }}"
