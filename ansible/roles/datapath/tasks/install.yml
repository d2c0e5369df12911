---
- name: Pack the control machine's build
  nvmeopf_archive:
    of: own_build
    name: "{{ datapath_build.archive | basename }}"
    facts: "{{ datapath_description }}"
  when: datapath_is_built_on_control and datapath_build.archive is not file

# If the first node of a kind fails, it is no longer among the play's hosts, and a second one tries.
- name: Have one node of each kind build
  ansible.builtin.include_tasks: choose_builder.yml
  loop: [first, second]
  loop_control:
    loop_var: datapath_attempt
  when: datapath_build.archive is not file

- name: Require the build
  ansible.builtin.fail:
    msg: the nodes of its kind that tried to make the build {{ datapath_build.name }} failed
  when: datapath_build.archive is not file

- name: Give the build its name only once it is known to run
  vars:
    datapath_incoming: /opt/nvmeopf/builds/.incoming
  block:
    - name: Remove what an interrupted run has left
      ansible.builtin.file:
        path: /opt/nvmeopf/builds/{{ item }}
        state: absent
      loop: "{{ node.builds.present | intersect(['.incoming', datapath_build.name]) }}"
      diff: false

    - name: Make a folder for the build
      ansible.builtin.file:
        path: "{{ datapath_incoming }}"
        state: directory
        mode: "0755"
      diff: false

    - name: Unpack the build
      ansible.builtin.unarchive:
        src: "{{ datapath_build.archive }}"
        dest: "{{ datapath_incoming }}"
      diff: false

    - name: Try the build
      ansible.builtin.script:
        cmd: try-build.sh {{ datapath_incoming }} {{ node.target_cores[0] }}
        executable: /bin/sh
      changed_when: false

    # After a power cut too, the name must not be there without the contents.
    - name: Write the build to disk, and rename it
      ansible.builtin.shell: >-
        sync --file-system {{ datapath_incoming }} &&
        mv --no-target-directory {{ datapath_incoming }} /opt/nvmeopf/builds/{{ datapath_build.name }}
      changed_when: true
      register: datapath_renamed
  always:
    - name: Remove a build that has failed
      ansible.builtin.file:
        path: "{{ datapath_incoming }}"
        state: absent
      diff: false
      when: datapath_renamed is not defined or datapath_renamed is failed

# A target may have started meanwhile.
- name: Gather the node's facts again
  ansible.builtin.import_role:
    name: facts
    tasks_from: gather
