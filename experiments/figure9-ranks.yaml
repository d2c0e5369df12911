# Figure 9(c, d) of the oPF paper: h5bench on four pairs of nodes, with more and more ranks on each.
tool: h5bench
options: {particles: 8M, merge: false}
tenants:
  # The paper gives no depths. With a small one, the latency rank's round trips set the job's pace.
  ls: {class: latency, io_size: 4KiB, depth: 32, latency_budget: 32}
  tc: {class: throughput, io_size: 4KiB, depth: 128, window: auto}
pairs: 4
sweep:
  tenants.*.pattern: [write, read]
  ratio: [1:0, 1:3, 1:6, 1:9]
cases:
  - {stack: stock}
  - {stack: opf}
  - {stack: opf, execute: on_drain} # The paper's own algorithm.
  - {stack: opf, tenants.tc.window: 1}
repeats: 5
figures:
  9cd-bandwidth:
    {x: ratio, y: bandwidth, columns: tenants.*.pattern, title: Bandwidth by the ranks on each pair}
  9cd-latency:
    {x: ratio, y: ls_mean, columns: tenants.*.pattern, title: LS mean latency by the ranks on each pair}
scales:
  # The paper's own set-up: a drive for each target.
  drives:
    device: scratch
    scheduler: none
  # To try it on one machine.
  quick:
    options: {particles: 1M}
    pairs: 1
    repeats: 3
