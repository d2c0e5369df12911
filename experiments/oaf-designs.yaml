# Figure 8 of the oAF paper: what shared memory gains, and what it gains by copying nothing.
tenants:
  tc: {class: throughput, pattern: read, io_size: 512KiB, depth: 16}
sweep:
  link: [25Gbps, none]
cases:
  - {stack: stock}
  - {stack: opf, channel: tcp}
  - {stack: opf, channel: shm, options.zero_copy: false}
  - {stack: opf, channel: shm}
seconds: 10
repeats: 5
figures:
  8-bandwidth: {x: link, y: bandwidth, title: Sequential reads of 512 KiB}
  8-tail: {x: link, y: tc_p999, title: 99.9th percentile latency}
scales:
  quick: {seconds: 2, warmup: 0.3, repeats: 3}
