# Shared memory against stock SPDK over loopback: one tenant on a memory device.
tenants:
  tc: {class: throughput, depth: 128}
  ls: {class: latency, count: 0}
cases:
  - {case: 4 KiB, tenants.tc.io_size: 4KiB}
  - {case: 128 KiB, tenants.tc.io_size: 128KiB, tenants.tc.depth: 32}
  - {case: 512 KiB, tenants.tc.io_size: 512KiB, tenants.tc.depth: 16}
  - {case: depth 1, tenants.tc.count: 0, tenants.ls.count: 1}
sweep:
  tenants.*.pattern: [read, write]
  stack: [stock, opf]
  channel: [tcp, shm]
seconds: 0.7
warmup: 0.3
repeats: 9
figures:
  bandwidth: {x: case, y: bandwidth, columns: tenants.*.pattern}
  latency: {x: tenants.*.pattern, y: ls_mean, only: {case: depth 1}}
scales:
  verified: {options: {verify: true}, repeats: 1}
