# Figure 8(d-f) of the oPF paper: four TC tenants on each pair of nodes, with more and more pairs.
tenants:
  tc: {class: throughput, count: 4, io_size: 4KiB, depth: 128, window: auto}
sweep:
  tenants.tc.pattern: [read, rw, write]
  pairs: [1, 2, 3, 4, 5]
cases:
  - {stack: stock}
  - {stack: opf}
  - {stack: opf, execute: on_drain} # The paper's own algorithm.
  - {stack: opf, tenants.tc.window: 1}
seconds: 10
repeats: 5
figures:
  8def-throughput:
    {x: pairs, y: tc_iops, columns: tenants.tc.pattern, title: Throughput of all pairs by their number}
scales:
  # The paper's own set-up: a drive for each target.
  drives:
    device: scratch
    scheduler: none
  # For four nodes, or to try it on one machine.
  quick:
    sweep: {pairs: [1, 2]}
    seconds: 0.4
    warmup: 0.1
