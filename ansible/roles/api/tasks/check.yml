---
- name: Refuse to replace another command
  ansible.builtin.fail:
    msg: "/usr/local/bin/nvmeopf is there and is not ours: remove it, or leave out `api`"
  when: node.has_other_command

- name: Require a certificate
  ansible.builtin.fail:
    msg: "nvmeopf_api_tls_cert: is needed with the other TLS files"
  when: not settings.api_tls_cert and [settings.api_tls_key, settings.api_tls_client_ca] is any

- name: Make a wheel of nvmeopf
  nvmeopf_archive:
    of: wheel
  register: api_wheel

- name: Pack what pip needs
  nvmeopf_archive:
    of: pip_files
    ours: "{{ api_wheel.path }}"
    wheels_folder: "{{ settings.api_wheels or '' }}"
  register: api_pip_files

- name: Note that the API will not be started
  ansible.builtin.debug:
    msg: "the API is installed but not started: run nvmeopf serve on the node"
  when: not node.has_systemd
