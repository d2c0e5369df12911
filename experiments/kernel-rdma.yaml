# Figures 2 and 3 of the oAF paper: four tenants on NVMe/TCP and on NVMe/RDMA, with Linux's host and target.
# It needs a cluster whose nodes' addresses are on RDMA adapters, and root, fio and nvme-cli.
tool: fio
tenants:
  tc: {class: throughput, count: 4, depth: 128}
sweep:
  tenants.tc.pattern: [read, write]
  tenants.tc.io_size: [4KiB, 128KiB]
  tenants.tc.depth: [1, 16, 128]
cases:
  # With no fabric, the latency is the device's own. The rest of each other bar is its fabric's.
  - {stack: local}
  - {stack: kernel, fabric: tcp}
  - {stack: kernel, fabric: rdma}
  - {stack: opf}
seconds: 20
warmup: 2
repeats: 3
figures:
  2-bandwidth:
    {x: tenants.tc.pattern, y: bandwidth, columns: tenants.tc.io_size, only: {tenants.tc.depth: 128}}
  2-latency:
    {x: tenants.tc.pattern, y: tc_mean, columns: tenants.tc.io_size, only: {tenants.tc.depth: 128}}
  3-latency-at-depth-1:
    {x: tenants.tc.pattern, y: tc_mean, columns: tenants.tc.io_size, only: {tenants.tc.depth: 1}}
scales:
  drives:
    device: scratch
    scheduler: none
  quick: {seconds: 1, warmup: 0.2}
