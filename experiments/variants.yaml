# The headline workload with other windows, and with the paper's own algorithm, against the default.
tenants:
  ls: {class: latency, pattern: randread, io_size: 4KiB, depth: 1}
  tc: {class: throughput, count: 4, pattern: read, io_size: 4KiB, depth: 128}
sweep:
  tenants.tc.pattern: [read, write]
cases:
  - {}
  - tenants.tc.window: 1
  - tenants.tc.window: 64
  - execute: on_drain
turns: cases
seconds: 0.15
warmup: 0.05
repeats: 40
