# Stock SPDK with one setting changed at a time, against the settings that it is given.
tenants:
  ls: {class: latency, pattern: randread, io_size: 4KiB, depth: 1}
  tc: {class: throughput, count: 4, pattern: read, io_size: 4KiB, depth: 128}
stack: stock
sweep:
  tenants.tc.pattern: [read, write]
cases:
  - {}
  - transport.in_capsule_size: 16KiB
  - transport.in_capsule_size: 128KiB
  - transport.shared_buffers: 32
  - transport.shared_buffers: 128
  - transport.shared_buffers: 511
  - transport.recv_pipe: false
  - transport.c2h_success: false
turns: cases
seconds: 0.15
warmup: 0.05
repeats: 24
