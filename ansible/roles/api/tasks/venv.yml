---
- name: Make the venv beside the one in use
  vars:
    api_folder: /opt/nvmeopf/venvs/{{ api_venv }}
    api_wheels: "{{ api_folder }}/wheels"
  block:
    - name: Make an empty venv
      ansible.builtin.command:
        argv: [/usr/bin/python3, -m, venv, --clear, "{{ api_folder }}"]
      changed_when: true

    - name: Make a folder for the wheels
      ansible.builtin.file:
        path: "{{ api_wheels }}"
        state: directory
        mode: "0755"
      diff: false

    - name: Send the wheels
      ansible.builtin.unarchive:
        src: "{{ api_pip_files.path }}"
        dest: "{{ api_wheels }}"
      diff: false

    - name: Install nvmeopf
      ansible.builtin.command:
        argv: "{{ api_pip + (['--no-index', '--find-links=.'] if settings.api_wheels else []) }}"
        chdir: "{{ api_wheels }}"
      vars:
        api_pip:
          - "{{ api_folder }}/bin/pip"
          - install
          - --quiet
          - --no-compile
          - --disable-pip-version-check
          - --constraint=requirements.lock
          - ./{{ api_wheel.path | basename }}
      changed_when: true

    - name: Try the command
      ansible.builtin.command:
        argv: ["{{ api_folder }}/bin/nvmeopf", --version]
      changed_when: false

    - name: Remove what was sent
      ansible.builtin.file:
        path: "{{ api_wheels }}"
        state: absent
      diff: false

    - name: Write the venv to disk
      ansible.builtin.command:
        argv: [sync, --file-system, "{{ api_folder }}"]
      changed_when: false

    - name: Mark the venv complete
      ansible.builtin.copy:
        dest: "{{ api_folder }}/complete"
        content: ""
        mode: "0644"
