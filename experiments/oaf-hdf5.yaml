# Figure 19 of the oAF paper: four HDF5 ranks, of which more and more use shared memory.
tool: hdf5
options: {particles: 4M, steps: 1}
tenants:
  near: {class: throughput, io_size: 512KiB, depth: 16, channel: shm}
  far: {class: throughput, io_size: 512KiB, depth: 16, channel: tcp}
link: 25Gbps
sweep:
  tenants.*.pattern: [write, read]
cases:
  - {case: 0%, tenants.near.count: 0, tenants.far.count: 4}
  - {case: 25%, tenants.near.count: 1, tenants.far.count: 3}
  - {case: 50%, tenants.near.count: 2, tenants.far.count: 2}
  - {case: 75%, tenants.near.count: 3, tenants.far.count: 1}
  - {case: 100%, tenants.near.count: 4, tenants.far.count: 0}
repeats: 5
figures:
  19-bandwidth:
    {x: case, y: bandwidth, columns: tenants.*.pattern, title: By the share of ranks on shared memory}
scales:
  quick: {options: {particles: 2M}, repeats: 3}
  # The paper's program and size, with your own h5bench.
  h5bench: {tool: h5bench, options: {particles: 16M}}
