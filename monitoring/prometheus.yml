# A whole configuration for a Prometheus on the server's machine. Paths start at this file's folder.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - nvmeopf-alerts.yml

scrape_configs:
  - job_name: nvmeopf
    authorization:
      # nvmeopf token create prometheus --role viewer
      credentials_file: nvmeopf-token
    static_configs:
      - targets: ["127.0.0.1:8420"]
