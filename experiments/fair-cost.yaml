# The scheduler's own cost: peak IOPS on a memory device, where the target's core is the limit.
device: {kind: memory}
tenants:
  tc: {class: throughput, count: 4, io_size: 4KiB, depth: 128}
sweep:
  tenants.tc.pattern: [read, write]
  scheduler: [none, fair]
seconds: 1
warmup: 0.3
repeats: 10
