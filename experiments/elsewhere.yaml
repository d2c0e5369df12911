# The headline workload on a file, with digests, and across a veth pair.
tenants:
  ls: {class: latency, pattern: randread, io_size: 4KiB, depth: 1}
  tc: {class: throughput, count: 4, pattern: read, io_size: 4KiB, depth: 128}
cases:
  - {device.kind: file, scheduler: none}
  - {options.header_digest: true, options.data_digest: true}
  - {link: 100Gbps}
sweep:
  tenants.tc.pattern: [read, write]
  stack: [stock, opf]
turns: stack
seconds: 0.15
warmup: 0.05
repeats: 25
