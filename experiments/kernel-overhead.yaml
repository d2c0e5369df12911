# Figures 5.1 to 5.3 of the NVMe/TCP thesis: what the fabric costs against local access, here for
# all three targets. It needs root, fio, nvme-cli and the kernel's NVMe/TCP modules.
tool: fio
options: {engine: io_uring, poll: true, register_files: true}
knobs: {poll_queues: cores, idle_poll_us: 40}
tenants:
  ls: {class: latency, pattern: randread, io_size: 4KiB, depth: 1}
  tc: {class: throughput, pattern: randread}
sweep:
  ratio: [1:0, 0:1]
  tenants.tc.depth: [1, 4, 16, 64, 256]
  tenants.tc.io_size: [4KiB, 16KiB, 64KiB, 128KiB]
  stack: [local, stock, opf, kernel]
seconds: 120
warmup: 60
repeats: 3
figures:
  5-latency: {x: ratio, y: ls_p99, only: {ratio: 1:0}, title: p99 of one request at a time}
  5-throughput:
    x: tenants.tc.depth
    y: tc_iops
    only: {ratio: 0:1, tenants.tc.io_size: 4KiB}
    title: Throughput of one core by depth, at 4 KiB
  5-bandwidth:
    x: tenants.tc.io_size
    y: tc_bandwidth
    only: {ratio: 0:1, tenants.tc.depth: 256}
    title: Bandwidth of one core by I/O size, at depth 256
scales:
  # The thesis's own set-up: a drive, and the host on another node.
  drives:
    device: scratch
    scheduler: none
  # For one machine, where a host that polls takes its core from the kernel's target.
  quick:
    options: {poll: false}
    seconds: 1
    warmup: 0.2
