---
network_is_tuned: "{{ settings.tune_network }}"
network_sysctls_at_least:
  net.core.rmem_max: "16777216"
  net.core.wmem_max: "16777216"
  net.ipv4.tcp_rmem: 4096 131072 16777216
  net.ipv4.tcp_wmem: 4096 16384 16777216
  net.core.somaxconn: "4096"
  net.ipv4.tcp_max_syn_backlog: "4096"
  net.core.netdev_max_backlog: "8192"
network_sysctls_exactly:
  net.ipv4.tcp_slow_start_after_idle: "0"
network_interface: >-
  {{ {'mtu': settings.mtu, 'txqueuelen': settings.txqueuelen}
     | dict2items | selectattr('value') | items2dict if network_is_tuned else {} }}
