# A volume's reads with the bypass, against reads through the block layer beneath it.
scheduler: none
tenants:
  tc: {class: throughput, pattern: read, io_size: 4KiB}
sweep:
  device.kind: [memory, file]
  channel: [tcp, shm]
  tenants.tc.depth: [128, 1]
  transport.bypass: [false, true]
turns: transport.bypass
seconds: 0.15
warmup: 0.05
repeats: 24
figures:
  cpu: {x: channel, y: target_cpu, columns: device.kind, only: {tenants.tc.depth: 128}}
  latency: {x: channel, y: tc_mean, columns: device.kind, only: {tenants.tc.depth: 1}}
scales:
  file: {sweep: {device.kind: [file]}}
