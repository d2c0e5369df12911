# What many busy tenants cost one target, in throughput and in memory.
device: {size: 1508MiB}
tenants:
  tc: {class: throughput, io_size: 4KiB, depth: 128}
sweep:
  tenants.tc.pattern: [read, write]
  tenants.tc.count: [25, 125, 250]
turns: tenants.tc.count
prepare: none
seconds: 0.3
warmup: 0.1
repeats: 15
