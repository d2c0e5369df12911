# Figures 4.2 to 4.5 of the NVMe/TCP thesis: the Linux host's poll queues, and the Linux
# target's idle polling. It needs root, fio, nvme-cli and the kernel's NVMe/TCP modules.
stack: kernel
tool: fio
options: {engine: io_uring, poll: true, register_files: true}
tenants:
  ls: {class: latency, pattern: randread, io_size: 4KiB, depth: 1}
  tc: {class: throughput, pattern: randread, io_size: 4KiB}
sweep:
  ratio: [1:0, 0:1]
  tenants.tc.depth: [1, 4, 16, 64, 128]
  knobs.poll_queues: [0, cores]
  knobs.idle_poll_us: [0, 20, 40, 80]
seconds: 120
warmup: 60
repeats: 3
figures:
  4-latency:
    {x: knobs.idle_poll_us, y: ls_p99, only: {ratio: 1:0}, title: p99 by the target's idle polling}
  4-throughput:
    x: tenants.tc.depth
    y: tc_iops
    only: {ratio: 0:1, knobs.idle_poll_us: 0}
    title: Throughput of one core by depth
  4-context-switches:
    x: tenants.tc.depth
    y: context_switches
    only: {ratio: 0:1, knobs.idle_poll_us: 0}
    title: Context switches by depth
scales:
  # The thesis's own set-up: a drive, and the host on another node.
  drives:
    device: scratch
  quick:
    seconds: 1
    warmup: 0.2
