# Figure 11 of the oAF paper, in memory: across the network, and with the target on its hosts' node.
pairs: 1
tenants:
  tc: {class: throughput, count: 4, pattern: read, io_size: 128KiB, depth: 128}
cases:
  - {case: stock, stack: stock, near_targets: 0}
  - {case: shared memory, near_targets: 1}
figures:
  main: {x: case, y: bandwidth}
