# Figure 9 of the oAF paper: random reads over TCP by the size of their chunks, and as the link chooses.
tenants:
  tc: {class: throughput, pattern: randread, depth: 16}
link: 25Gbps
sweep:
  tenants.tc.io_size: [64KiB, 128KiB, 512KiB, 1MiB]
  transport.chunk_size: [8KiB, 32KiB, 128KiB, 512KiB, 1MiB, null]
seconds: 10
repeats: 5
figures:
  9-bandwidth: {x: tenants.tc.io_size, y: bandwidth, title: Random reads by chunk size}
scales:
  quick: {seconds: 0.5, warmup: 0.2}
