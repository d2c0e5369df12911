# What TLS costs: the headline's tenants with and without it. With an installed SPDK, the scale
# against-stock compares the two stacks with TLS.
tenants:
  ls: {class: latency, pattern: randread, io_size: 4KiB, depth: 1}
  tc: {class: throughput, count: 4, pattern: read, io_size: 4KiB, depth: 128}
sweep:
  tenants.tc.io_size: [4KiB, 128KiB]
  tenants.tc.pattern: [read, write]
cases:
  - options.tls: false
  - options.tls: true
turns: cases
seconds: 0.15
warmup: 0.05
repeats: 30
scales:
  against-stock:
    tenants: {ls: {count: 0}}
    options: {tls: true}
    cases: [{stack: stock}, {stack: opf}]
