# Figure 14 of the oAF paper: one queue's sequential reads of 128 KiB, by its depth.
tenants:
  tc: {class: throughput, pattern: read, io_size: 128KiB}
sweep:
  tenants.tc.depth: [1, 2, 4, 8, 16, 32, 64, 128]
cases:
  - {stack: stock, link: 10Gbps}
  - {stack: stock, link: 25Gbps}
  - {stack: stock}
  - {stack: opf, channel: tcp}
  - {stack: opf, channel: shm}
seconds: 10
repeats: 5
figures:
  14-bandwidth: {x: tenants.tc.depth, y: bandwidth, title: Sequential reads of 128 KiB}
scales:
  quick: {seconds: 0.4, warmup: 0.1, repeats: 3}
