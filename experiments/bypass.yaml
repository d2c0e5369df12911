# A volume's I/O with and without the block layer beneath it.
tenants:
  tc: {class: throughput, depth: 128}
  ls: {class: latency, count: 0}
cases:
  - {case: depth 128}
  - {case: depth 1, tenants.tc.count: 0, tenants.ls.count: 1}
sweep:
  channel: [tcp, shm]
  transport.bypass: [false, true]
seconds: 0.5
warmup: 0.1
repeats: 15
figures:
  cpu: {x: channel, y: target_cpu, only: {case: depth 128}}
  latency: {x: channel, y: ls_mean, only: {case: depth 1}}
scales:
  file: {device: {kind: file}, scheduler: none, repeats: 7}
