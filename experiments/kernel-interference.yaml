# Figures 6.1 to 6.4 of the NVMe/TCP thesis: one tenant beside a growing background load, which has
# the same host core or another. It needs root, fio, nvme-cli and the kernel's NVMe/TCP modules.
stack: kernel
tool: fio
options: {engine: io_uring, poll: true, register_files: true}
knobs: {poll_queues: cores, idle_poll_us: 40}
baseline: alone
tenants:
  ls: {class: latency, pattern: randread, io_size: 4KiB, depth: 1, cores: [0]}
  tc: {class: throughput, pattern: randread, io_size: 4KiB, depth: 128, cores: [0]}
  background: {class: throughput, pattern: randread, io_size: 4KiB, depth: 128}
sweep:
  tenants.background.cores: [[0], [1]]
  tenants.background.rate: [20%, 40%, 60%, 80%, 100%]
cases:
  - {tenants.ls.count: 1, tenants.tc.count: 0}
  - {tenants.ls.count: 0, tenants.tc.count: 1}
seconds: 120
warmup: 60
repeats: 3
figures:
  6-latency:
    x: tenants.background.rate
    y: ls_interference
    columns: tenants.background.cores
    only: {tenants.ls.count: 1, tenants.tc.count: 0}
    title: Latency interference on core 0, by the background's load and cores
  6-throughput:
    x: tenants.background.rate
    y: tc_sustained
    columns: tenants.background.cores
    only: {tenants.ls.count: 0, tenants.tc.count: 1}
    title: Throughput sustained on core 0, by the background's load and cores
scales:
  # The thesis's own set-up: a drive, and the host on another node.
  drives:
    device: scratch
  # For one machine, where a host that polls takes its core from the kernel's target.
  quick:
    options: {poll: false}
    seconds: 1
    warmup: 0.2
