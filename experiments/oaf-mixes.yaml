# Figure 15 of the oAF paper: random I/O of 512 KiB, by its share of reads.
tenants:
  tc: {class: throughput, pattern: randrw, io_size: 512KiB, depth: 32}
sweep:
  tenants.tc.read_percent: [95, 50, 5]
cases:
  - {stack: stock, link: 10Gbps}
  - {stack: stock, link: 25Gbps}
  - {stack: stock}
  - {stack: opf, channel: tcp}
  - {stack: opf, channel: shm}
seconds: 10
repeats: 5
figures:
  15-bandwidth: {x: tenants.tc.read_percent, y: bandwidth, title: Random I/O of 512 KiB}
scales:
  quick: {seconds: 0.7, warmup: 0.3, repeats: 3}
