# What `nvmeopf tune` measures. To calibrate for your own device or link, copy it, change it, and
# pass the copy. Every window takes short turns within each measurement.
tenants:
  ls: {class: latency, pattern: randread}
  tc: {class: throughput, window: scan}
sweep:
  tenants.tc.pattern: [read, write]
  ratio: [0:1, 1:1, 1:4]
cases:
  - {tenants.tc.io_size: 4KiB, tenants.tc.depth: 8}
  - {tenants.tc.io_size: 4KiB, tenants.tc.depth: 32}
  - {tenants.tc.io_size: 4KiB, tenants.tc.depth: 128}
  - {tenants.tc.io_size: 4KiB, tenants.tc.depth: 512}
  - {tenants.tc.io_size: 32KiB, tenants.tc.depth: 16}
  - {tenants.tc.io_size: 32KiB, tenants.tc.depth: 128}
  - {tenants.tc.io_size: 128KiB, tenants.tc.depth: 32}
  - {tenants.tc.io_size: 4KiB, tenants.tc.depth: 32, link: 1Gbps, device.size: 40MiB}
  - {tenants.tc.io_size: 4KiB, tenants.tc.depth: 128, link: 5Gbps}
seconds: 2
warmup: 0.1
repeats: 2
