# Whether our load generator drives the stock target as fast as SPDK's perf does. Run it on two
# cores, as with taskset, or perf gets a core for each tenant.
stack: stock
tenants:
  tc: {class: throughput, io_size: 4KiB, depth: 128}
sweep:
  tenants.tc.pattern: [read, write]
  tenants.tc.count: [1, 4]
  tool: [perf, load]
turns: tool
prepare: none
seconds: 0.5
warmup: 0.1
repeats: 15
