# The oPF paper's set-up: SPDK's perf with our driver and target, against stock perf and target.
# Each perf polls on a core of its own, so there is no latency tenant, which would need a third.
tool: perf
tenants:
  tc: {class: throughput, io_size: 4KiB, depth: 128}
sweep:
  tenants.tc.pattern: [read, write, rw]
  tenants.tc.count: [1, 4]
  stack: [stock, opf]
turns: stack
seconds: 0.15
warmup: 0.05
repeats: 15
