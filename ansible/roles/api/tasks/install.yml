---
- name: Look for the TLS files
  ansible.builtin.command:
    argv: [ls, -L, "{{ item }}"]
    expand_argument_vars: false
  loop: "{{ nvmeopf.api.files }}"
  check_mode: false
  changed_when: false

- name: Make a new venv
  ansible.builtin.include_tasks: venv.yml
  when: nvmeopf.api.is_new and not ansible_check_mode

- name: Switch to the venv, and prune older ones
  nvmeopf_step:
    step: use_venv
    name: "{{ nvmeopf.api.venv }}"
  register: api_venv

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
  when: nvmeopf.has_systemd and not (ansible_check_mode and api_unit is changed)
  block:
    - name: Start the API
      ansible.builtin.systemd_service:
        name: nvmeopf-api.service
        daemon_reload: "{{ api_unit is changed }}"
        enabled: true
        state: "{{ 'restarted' if api_unit is changed or api_venv.is_switched else 'started' }}"

    - name: Wait for the API to listen
      ansible.builtin.wait_for:
        host: "{{ nvmeopf.api.reached_at }}"
        port: "{{ nvmeopf.api.port }}"
        msg: "it does not listen. On the node, see: journalctl -u nvmeopf-api"
      when: not ansible_check_mode
