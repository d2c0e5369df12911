# Figure 10 of the oAF paper: I/O of 128 KiB over TCP, by how many µs the host polls before it sleeps.
tenants:
  tc: {class: throughput, io_size: 128KiB}
link: 10Gbps
sweep:
  tenants.tc.depth: [1, 32]
  tenants.tc.pattern: [read, write]
  options.busy_poll: [0, 25, 50, 100, auto, always]
seconds: 10
repeats: 5
figures:
  10-bandwidth:
    {x: options.busy_poll, y: bandwidth, rows: tenants.tc.depth, columns: tenants.tc.pattern}
  10-cpu: {x: options.busy_poll, y: host_cpu, rows: tenants.tc.depth, columns: tenants.tc.pattern}
scales:
  quick: {seconds: 0.5, warmup: 0.2}
  # Where a wake-up is most of the wait.
  small:
    tenants: {tc: {io_size: 4KiB}}
    link: none
    channel: shm
    seconds: 0.5
    warmup: 0.2
    repeats: 3
