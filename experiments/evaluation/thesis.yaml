# Figure 5.1 of the NVMe/TCP thesis: what Linux's host and target add to one read at a time.
device: scratch
pairs: 1
tool: fio
options: {poll: true, register_files: true}
knobs: {poll_queues: cores, idle_poll_us: 40}
tenants:
  ls: {class: latency, pattern: randread}
cases:
  - {case: local, stack: local}
  - {case: kernel, stack: kernel}
figures:
  main: {x: case, y: ls_p99}
