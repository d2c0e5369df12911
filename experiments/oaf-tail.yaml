# Figure 13 of the oAF paper: the tail of sequential 128 KiB I/O, 70% of it reads.
tenants:
  ls: {class: latency, pattern: rw, read_percent: 70, io_size: 128KiB, depth: 8}
samples: 40000
cases:
  - {stack: stock, link: 10Gbps}
  - {stack: stock, link: 25Gbps}
  - {stack: stock, link: none}
  - {stack: opf, link: none, channel: tcp}
  - {stack: opf, link: none, channel: shm}
seconds: 10
repeats: 5
figures:
  13-p99: {x: link, y: ls_p99}
  13-p9999: {x: link, y: ls_p9999}
scales:
  quick: {seconds: 1, warmup: 0.3, repeats: 3}
