# Figure 6 of the Gimbal paper, on the modelled SSD: sixteen tenants with one workload.
device: {kind: model}
calibrate: true
tenants:
  tc: {class: throughput, count: 16, pattern: randread, io_size: 4KiB, depth: 32}
cases:
  - {case: clean read, tenants.tc.io_size: 128KiB, tenants.tc.depth: 4}
  - {case: clean write, tenants.tc.io_size: 128KiB, tenants.tc.depth: 4, tenants.tc.pattern: write}
  - {case: fragmented read, device.profile: fragmented}
  - {case: fragmented write, device.profile: fragmented, tenants.tc.pattern: randwrite}
sweep:
  stack: [stock, opf]
  limits: [none, fair]
  scheduler: [none, fair]
seconds: 10
warmup: 3
repeats: 5
figures:
  6a-bandwidth: {x: case, y: tc_bandwidth, title: Bandwidth of all tenants together}
  6b-latency: {x: case, y: tc_mean, title: Mean latency}
scales:
  quick: {seconds: 1, warmup: 1, repeats: 2}
