# Stock SPDK alone, one setting changed at a time.
tenants:
  ls: {class: latency, count: 1, pattern: randread, io_size: 4KiB, depth: 1}
  tc: {class: throughput, count: 4, pattern: read, io_size: 4KiB, depth: 128}
stack: stock
sweep:
  tenants.tc.pattern: [read, write]
cases:
  - {}
  - transport.in_capsule_size: 16KiB
  - transport.in_capsule_size: 128KiB
  - transport.shared_buffers: 32
  - transport.shared_buffers: 511
  - transport.recv_pipe: false
  - transport.c2h_success: false
seconds: 1
warmup: 0.2
repeats: 13
