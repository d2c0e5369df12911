---
- name: Look for the TLS files
  ansible.builtin.command:
    argv: [ls, -L, "{{ item }}"]
    expand_argument_vars: false
  loop: "{{ api_tls_files.values() | select | list }}"
  check_mode: false
  changed_when: false

- name: Make a new venv
  ansible.builtin.include_tasks: venv.yml
  when: api_venv not in node.venvs.whole and not ansible_check_mode

- name: Keep the old venv as the previous one
  ansible.builtin.file:
    src: venvs/{{ node.venvs.current }}
    path: /opt/nvmeopf/previous-venv
    state: link
    follow: false
    force: true
  when: node.venvs.current not in ['', api_venv]

- name: Switch to the venv
  ansible.builtin.file:
    src: venvs/{{ api_venv }}
    path: /opt/nvmeopf/venv
    state: link
    follow: false
    force: true
  register: api_link

- name: Remove the venvs that are neither current, previous nor in use
  ansible.builtin.file:
    path: /opt/nvmeopf/venvs/{{ item }}
    state: absent
  loop: "{{ node.venvs.present | difference([api_venv, api_previous] + api_in_use) }}"
  vars:
    api_previous: "{{ node.venvs.current if api_link is changed else node.venvs.previous }}"
    api_in_use: "{{ node.venvs.processes | map(attribute='uses') | flatten }}"
  diff: false

- name: Install the command
  ansible.builtin.copy:
    src: nvmeopf
    dest: /opt/nvmeopf/nvmeopf
    mode: "0755"

- name: Put the command on the PATH
  ansible.builtin.file:
    src: /opt/nvmeopf/nvmeopf
    path: /usr/local/bin/nvmeopf
    state: link
    follow: false
    force: "{{ ansible_check_mode }}"

- name: Install the API's unit
  ansible.builtin.template:
    src: nvmeopf-api.service.j2
    dest: /etc/systemd/system/nvmeopf-api.service
    mode: "0644"
  register: api_unit

- name: Run the API
  when: node.has_systemd and not (ansible_check_mode and api_unit is changed)
  block:
    - name: Start the API
      ansible.builtin.systemd_service:
        name: nvmeopf-api.service
        daemon_reload: "{{ api_unit is changed }}"
        enabled: true
        state: "{{ 'restarted' if api_unit is changed or api_link is changed else 'started' }}"

    - name: Wait for the API to listen
      ansible.builtin.wait_for:
        host: "{{ {'0.0.0.0': '127.0.0.1', '::': '::1'}.get(settings.api_address, settings.api_address) }}"
        port: "{{ settings.api_port }}"
        msg: "it does not listen. On the node, see: journalctl -u nvmeopf-api"
      when: not ansible_check_mode
