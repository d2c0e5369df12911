# Figure 8(a-c) of the oPF paper: five pairs of nodes, with more and more tenants on each.
tenants:
  ls: {class: latency, io_size: 4KiB, depth: 1}
  tc: {class: throughput, io_size: 4KiB, depth: 128, window: auto}
pairs: 5
sweep:
  tenants.*.pattern: [read, rw, write]
  # The paper gives only the count, one to five. It reports latency too, so one of them is LS.
  ratio: [0:1, 1:1, 1:2, 1:3, 1:4]
cases:
  - {stack: stock}
  - {stack: opf}
  - {stack: opf, execute: on_drain} # The paper's own algorithm.
  - {stack: opf, tenants.tc.window: 1}
seconds: 10
repeats: 5
figures:
  8abc-throughput:
    {x: ratio, y: tc_iops, columns: tenants.*.pattern, title: Throughput of all pairs by tenants on each}
  8abc-latency:
    {x: ratio, y: ls_mean, columns: tenants.*.pattern, title: LS mean latency by tenants on each pair}
scales:
  # The paper's own set-up: a drive for each target.
  drives:
    device: scratch
    scheduler: none
  # For four nodes, or to try it on one machine.
  quick:
    pairs: 2
    seconds: 0.4
    warmup: 0.1
    repeats: 3
