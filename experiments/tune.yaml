# What `nvmeopf tune` measures. To calibrate for your own device or workloads, copy it, change it,
# and pass the copy. Every window takes short turns within each measurement.
tenants:
  ls: {class: latency, pattern: randread}
  tc: {class: throughput, window: scan}
sweep:
  tenants.tc.pattern: [read, write]
  ratio: [0:1, 0:4, 1:1, 1:4]
cases:
  - {tenants.tc.io_size: 4KiB, tenants.tc.depth: 32}
  - {tenants.tc.io_size: 4KiB, tenants.tc.depth: 128}
  - {tenants.tc.io_size: 4KiB, tenants.tc.depth: 256}
  - {tenants.tc.io_size: 32KiB, tenants.tc.depth: 64}
  - {tenants.tc.io_size: 128KiB, tenants.tc.depth: 16}
  - {tenants.tc.io_size: 4KiB, tenants.tc.depth: 128, link: 2.5Gbps}
seconds: 4
warmup: 0.1
repeats: 2
scales:
  quick: {seconds: 1.5, repeats: 1}
