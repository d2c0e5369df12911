# Figures 11 and 12 of the oAF paper: four tenants on each fabric, and where their latency is spent.
tenants:
  tc: {class: throughput, count: 4, depth: 128}
sweep:
  tenants.tc.pattern: [read, write]
  tenants.tc.io_size: [4KiB, 128KiB]
cases:
  - {stack: stock, link: 10Gbps}
  - {stack: stock, link: 25Gbps}
  - {stack: stock}
  - {stack: opf, channel: tcp}
  - {stack: opf, channel: shm}
seconds: 10
repeats: 5
figures:
  11-bandwidth: {x: tenants.tc.pattern, y: bandwidth, rows: tenants.tc.io_size}
  11-latency: {x: tenants.tc.pattern, y: tc_mean, rows: tenants.tc.io_size}
  12-device: {x: tenants.tc.pattern, y: device_time, rows: tenants.tc.io_size, only: {stack: opf}}
  12-transit: {x: tenants.tc.pattern, y: transit_time, rows: tenants.tc.io_size, only: {stack: opf}}
  12-other: {x: tenants.tc.pattern, y: other_time, rows: tenants.tc.io_size, only: {stack: opf}}
scales:
  quick: {seconds: 0.7, warmup: 0.3, repeats: 3}
  # So that no request waits for another.
  shallow: {tenants: {tc: {count: 1, depth: 1}}, seconds: 0.7, warmup: 0.1, repeats: 3}
