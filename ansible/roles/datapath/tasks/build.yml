---
- name: Install what building needs
  ansible.builtin.import_role:
    name: packages
    tasks_from: install
  vars:
    packages_missing: "{{ datapath_build_packages | unique | reject('in', node.packages) | list }}"

- name: Pack the sources
  nvmeopf_archive:
    of: sources
    with_spdk: "{{ datapath_has_perf }}"
  register: datapath_sources

- name: Build, and keep the result on the control machine
  vars:
    datapath_work: /opt/nvmeopf/work
  block:
    - name: Make an empty folder to build in
      ansible.builtin.file:
        path: "{{ datapath_work }}"
        state: "{{ item }}"
        mode: "0755"
      loop: [absent, directory]
      diff: false

    - name: Send the sources
      ansible.builtin.unarchive:
        src: "{{ datapath_sources.path }}"
        dest: "{{ datapath_work }}"
      diff: false

    - name: Check the digest of SPDK's source
      ansible.builtin.command:
        cmd: sh src/spdk/fetch.sh checked.tar.gz
        chdir: "{{ datapath_work }}"
      environment:
        NVMEOPF_SPDK_ARCHIVE: "{{ datapath_work }}/spdk-source.tar.gz"
      changed_when: false
      when: datapath_has_perf

    - name: Build SPDK
      ansible.builtin.command:
        argv:
          - make
          - --silent
          - --jobs={{ node.cores }}
          - MARCH={{ settings.march }}
          - ARCHIVE={{ datapath_work }}/checked.tar.gz
          - WORK={{ datapath_work }}/tree
          - PREFIX={{ datapath_work }}/spdk
        chdir: "{{ datapath_work }}/src/spdk"
      changed_when: true
      when: datapath_has_perf

    - name: Build the data path
      ansible.builtin.command:
        argv: >-
          {{ datapath_make + (['spdk-host'] if datapath_has_perf else [])
             + (['SPDK_PREFIX=' ~ node.spdk.prefix] if datapath_has_own_spdk else []) }}
        chdir: "{{ datapath_work }}/src"
      vars:
        datapath_make:
          - make
          - --silent
          - --jobs={{ node.cores }}
          - CFLAGS=-O2 -g{{ '' if datapath_is_portable else ' -march=' ~ settings.march }}
          - BUILD=../out
          - SPDK=../spdk
          - all
      changed_when: true

    - name: Ask the compiler's version
      ansible.builtin.command: cc --version
      changed_when: false
      register: datapath_compiler

    - name: Describe the build
      ansible.builtin.copy:
        dest: "{{ datapath_work }}/out/build.json"
        content: >-
          {{ datapath_description | combine({'compiler': datapath_compiler.stdout_lines[0]})
             | to_nice_json }}
        mode: "0644"

    - name: Pack the build # noqa: command-instead-of-module
      ansible.builtin.command:
        cmd: tar --mode=u=rwX,go=rX -czf ../build.tar.gz bin lib include build.json
        chdir: "{{ datapath_work }}/out"
      changed_when: true

    - name: Fetch the build
      ansible.builtin.fetch:
        src: "{{ datapath_work }}/build.tar.gz"
        dest: "{{ datapath_build.archive }}.{{ inventory_hostname }}"
        flat: true

    - name: Put the whole build in the cache
      ansible.builtin.command:
        argv: [mv, "{{ datapath_build.archive }}.{{ inventory_hostname }}", "{{ datapath_build.archive }}"]
        expand_argument_vars: false
      delegate_to: localhost
      become: false
      changed_when: true
  always:
    - name: Remove the folder to build in
      ansible.builtin.file:
        path: "{{ datapath_work }}"
        state: absent
      diff: false
