# Figure 6 of the Gimbal paper for a clean drive, with ReFlex calibrated as it was there.
device: scratch
pairs: 1
scheduler_options: {reflex: {write_cost: 9}}
tenants:
  tc: {class: throughput, count: 16, io_size: 128KiB, depth: 4}
sweep:
  tenants.*.pattern: [randread, write]
cases:
  - {case: ReFlex, scheduler: reflex}
  - {case: fair, scheduler: fair}
figures:
  main:
    x: tenants.*.pattern
    y: tc_bandwidth
    names: {"oPF, ReFlex, scheduler reflex": ReFlex, "oPF, fair, scheduler fair": fair}
