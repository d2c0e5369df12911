---
# If the first node of a kind fails, it is no longer among the play's hosts, and a second one tries.
- name: Have one node of each kind build
  ansible.builtin.include_tasks: elect.yml
  loop: [first, second]
  loop_control:
    loop_var: datapath_attempt
  when: nvmeopf.build.archive is not file

- name: Require the build
  ansible.builtin.fail:
    msg: the nodes of its kind that tried to make the build {{ nvmeopf.build.name }} failed
  when: nvmeopf.build.archive is not file

- name: Make an empty folder for the build
  ansible.builtin.file:
    path: /opt/nvmeopf/builds/.incoming
    state: "{{ item }}"
    mode: "0755"
  loop: [absent, directory]
  diff: false

- name: Unpack the build
  ansible.builtin.unarchive:
    src: "{{ nvmeopf.build.archive }}"
    dest: /opt/nvmeopf/builds/.incoming
  diff: false
