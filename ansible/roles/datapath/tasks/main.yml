---
# Each build has a folder in /opt/nvmeopf/builds, and the link `current` names the one in use.
- name: Name the build
  ansible.builtin.set_fact:
    datapath_build:
      name: "{{ datapath_name }}"
      is_new: "{{ datapath_name not in node.builds.whole }}"
      archive: >-
        {{ facts_control.cache }}/{{ datapath_name }}-{{
        'here' if datapath_is_built_on_control else 'node' }}.tar.gz

- name: Install the build
  ansible.builtin.include_tasks: install.yml
  when: datapath_build.is_new and not ansible_check_mode

- name: Install the build (check mode)
  ansible.builtin.debug:
    var: datapath_build.name
  changed_when: true
  when: datapath_build.is_new and ansible_check_mode

- name: Switch builds
  when: node.builds.current != datapath_build.name
  block:
    - name: Try the build that the node has kept
      ansible.builtin.script:
        cmd: try-build.sh /opt/nvmeopf/builds/{{ datapath_build.name }} {{ node.target_cores[0] }}
        executable: /bin/sh
      changed_when: false
      when: not datapath_build.is_new and not ansible_check_mode

    - name: Keep the old build as the previous one
      ansible.builtin.file:
        src: builds/{{ node.builds.current }}
        path: /opt/nvmeopf/previous
        state: link
        follow: false
        force: true
      when: node.builds.current != ''

    - name: Switch to the build
      ansible.builtin.file:
        src: builds/{{ datapath_build.name }}
        path: /opt/nvmeopf/current
        state: link
        follow: false
        force: true

- name: Remove the builds that are neither current, previous nor in use
  ansible.builtin.file:
    path: /opt/nvmeopf/builds/{{ item }}
    state: absent
  loop: "{{ node.builds.present | difference([datapath_build.name, datapath_previous] + datapath_in_use) }}"
  vars:
    datapath_previous: >-
      {{ node.builds.previous if node.builds.current == datapath_build.name else node.builds.current }}
    datapath_in_use: "{{ node.builds.processes | map(attribute='uses') | flatten }}"
  diff: false

- name: Note what still runs an older build
  ansible.builtin.debug:
    msg: >-
      {{ item.title }} will keep an older build until
      {{ 'you run nvmeopf target restart ' ~ item.target if 'target' in item else 'it ends' }}
  loop: "{{ node.builds.processes | rejectattr('uses', 'contains', datapath_build.name) | list }}"
  loop_control:
    label: "{{ item.title }}"
