# Figure 7 of the oPF paper at the ratio 1:4, with its own algorithm and with nvmeopf's defaults.
device: scratch
pairs: 1
tenants:
  ls: {class: latency, io_size: 4KiB, depth: 1}
  tc: {class: throughput, count: 4, io_size: 4KiB, depth: 128}
sweep:
  tenants.*.pattern: [read, write]
cases:
  - {case: stock, stack: stock}
  - {case: original oPF, execute: on_drain, scheduler: none}
  - {case: default}
figures:
  main:
    x: tenants.*.pattern
    y: tc_iops
    names:
      "oPF, original oPF, on_drain, scheduler none": "original oPF"
      "oPF, default, scheduler fair": "oPF, default settings"
