# Figure 9(a, b) of the oPF paper: h5bench with ten ranks on each pair of nodes, and more and more pairs.
tool: h5bench
options: {particles: 8M, merge: false}
tenants:
  # The paper gives no depths. With a small one, the latency rank's round trips set the job's pace.
  ls: {class: latency, io_size: 4KiB, depth: 32, latency_budget: 32}
  tc: {class: throughput, io_size: 4KiB, depth: 128, window: auto}
ratio: 1:9
sweep:
  tenants.*.pattern: [write, read]
  pairs: [1, 2, 3, 4]
cases:
  - {stack: stock}
  - {stack: opf}
  - {stack: opf, execute: on_drain} # The paper's own algorithm.
  - {stack: opf, tenants.tc.window: 1}
repeats: 5
figures:
  9ab-bandwidth:
    {x: pairs, y: bandwidth, columns: tenants.*.pattern, title: Bandwidth by the number of pairs}
  9ab-latency:
    {x: pairs, y: ls_mean, columns: tenants.*.pattern, title: LS mean latency by the number of pairs}
scales:
  # The paper's own set-up: a drive for each target.
  drives:
    device: scratch
    scheduler: none
  # To try it on one machine.
  quick:
    options: {particles: 1M}
    ratio: 1:3
    sweep: {pairs: [1, 2]}
    repeats: 3
