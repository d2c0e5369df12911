# Figure 6(a) of the oPF paper: throughput and latency by window, for one tenant of each class.
tenants:
  ls: {class: latency, pattern: read, io_size: 4KiB, depth: 1}
  tc: {class: throughput, pattern: read, io_size: 4KiB, depth: 128}
sweep:
  link: [10Gbps, 25Gbps, 100Gbps]
  tenants.tc.window: [1, 2, 4, 8, 16, 32, 64]
cases:
  - {stack: stock}
  - {stack: opf}
  - {stack: opf, execute: on_drain} # The paper's own algorithm.
seconds: 10
repeats: 5
figures:
  6a-throughput: {x: tenants.tc.window, y: tc_iops, columns: link}
  6a-latency: {x: tenants.tc.window, y: ls_mean, columns: link}
scales:
  # For two cores: a link that is the limit, one that is close to it, and none.
  quick:
    sweep:
      link: [2.5Gbps, 10Gbps, none]
      tenants.tc.window: [1, 4, 16, 32, 64]
    seconds: 0.4
    warmup: 0.1
    repeats: 7
