# What `nvmeopf tune --check` measures. No workload here is one of tune.yaml's.
tenants:
  ls: {class: latency, pattern: randread}
  tc: {class: throughput, window: scan}
cases:
  - {ratio: 1:2, tenants.tc.pattern: randread, tenants.tc.io_size: 4KiB, tenants.tc.depth: 128}
  - {ratio: 2:3, tenants.tc.pattern: rw, tenants.tc.io_size: 4KiB, tenants.tc.depth: 128}
  - {ratio: 3:2, tenants.tc.pattern: randwrite, tenants.tc.io_size: 4KiB, tenants.tc.depth: 64}
  - {ratio: 0:2, tenants.tc.pattern: randread, tenants.tc.io_size: 4KiB, tenants.tc.depth: 512}
  - {ratio: 1:8, tenants.tc.pattern: read, tenants.tc.io_size: 4KiB, tenants.tc.depth: 16}
  - {ratio: 0:1, tenants.tc.pattern: randrw, tenants.tc.io_size: 4KiB, tenants.tc.depth: 4}
  - {ratio: 0:1, tenants.tc.pattern: randwrite, tenants.tc.io_size: 8KiB, tenants.tc.depth: 64}
  - {ratio: 1:3, tenants.tc.pattern: read, tenants.tc.io_size: 8KiB, tenants.tc.depth: 48}
  - {ratio: 2:2, tenants.tc.pattern: write, tenants.tc.io_size: 16KiB, tenants.tc.depth: 32}
  - {ratio: 0:3, tenants.tc.pattern: randrw, tenants.tc.io_size: 16KiB, tenants.tc.depth: 96}
  - {ratio: 1:1, tenants.tc.pattern: randread, tenants.tc.io_size: 64KiB, tenants.tc.depth: 32}
  - {ratio: 0:2, tenants.tc.pattern: write, tenants.tc.io_size: 64KiB, tenants.tc.depth: 8}
  - {ratio: 1:2, tenants.tc.pattern: rw, tenants.tc.io_size: 256KiB, tenants.tc.depth: 8}
  - {ratio: 1:2, tenants.tc.pattern: rw, tenants.tc.depth: 32, link: 1Gbps, device.size: 32MiB}
  - {ratio: 2:1, tenants.tc.pattern: read, tenants.tc.depth: 64, link: 10Gbps}
  - {ratio: 0:2, tenants.tc.pattern: write, tenants.tc.io_size: 16KiB, tenants.tc.depth: 64, link: 10Gbps}
seconds: 5
warmup: 0.1
repeats: 5
scales:
  quick: {seconds: 2, repeats: 2}
  # For `nvmeopf run`: each window has connections of its own, in place of a scan, against auto.
  fixed:
    sweep: {tenants.tc.window: [auto, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512]}
    turns: tenants.tc.window
    seconds: 0.04
    warmup: 0.02
    repeats: 30
