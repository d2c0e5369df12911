---
# The wheel's folder is named by a digest of its contents.
api_venv: "{{ api_wheel.path | dirname | basename }}-python{{ node.python }}"
api_tls_files:
  tls-cert: "{{ settings.api_tls_cert }}"
  tls-key: "{{ settings.api_tls_key }}"
  tls-client-ca: "{{ settings.api_tls_client_ca }}"
api_settings:
  host: "{{ settings.api_address }}"
  port: "{{ settings.api_port }}"
  audit-retention: "{{ settings.api_audit_retention }}"
api_options: "{{ api_settings | combine(api_tls_files) }}"
