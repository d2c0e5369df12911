# Quickstart with more repeats, and the paper's own algorithm.
device: {kind: memory}
tenants:
  ls: {class: latency, count: 1, pattern: randread, io_size: 4KiB, depth: 1}
  tc: {class: throughput, count: 4, pattern: read, io_size: 4KiB, depth: 128, window: auto}
sweep:
  tenants.tc.pattern: [read, write]
cases:
  - {stack: stock}
  - {stack: opf}
  - {stack: opf, tenants.tc.window: 1}
  - {stack: opf, execute: on_drain}
seconds: 2
warmup: 0.3
repeats: 15
