# Figure 7 of the oPF paper: throughput and tail latency at seven ratios, for three workloads.
tenants:
  ls: {class: latency, io_size: 4KiB, depth: 1}
  tc: {class: throughput, io_size: 4KiB, depth: 128, window: auto}
sweep:
  link: [10Gbps, 25Gbps, 100Gbps]
  tenants.*.pattern: [read, rw, write]
  ratio: [1:1, 1:2, 2:2, 3:2, 1:3, 2:3, 1:4]
cases:
  - {stack: stock}
  - {stack: opf}
  - {stack: opf, execute: on_drain} # The paper's own algorithm.
  - {stack: opf, tenants.tc.window: 1}
seconds: 10
repeats: 5
# p99.99 needs 100,000 over the repeats. Behind stock's queues that takes more than ten seconds.
samples: 20000
figures:
  7abc-throughput: {x: ratio, y: tc_iops, columns: tenants.*.pattern, rows: link}
  7def-tail-latency: {x: ratio, y: ls_tail, columns: tenants.*.pattern, rows: link}
scales:
  # For two cores: no shaped link, and the samples for p99.9.
  quick:
    sweep: {link: [none]}
    seconds: 0.4
    warmup: 0.1
    samples: 2000
  # For two cores too: the lightest and the heaviest ratio, with the samples for p99.99.
  tail:
    sweep: {link: [none], ratio: [1:1, 1:4]}
    seconds: 1
    warmup: 0.1
