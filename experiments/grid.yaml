# oPF against stock SPDK by I/O size, depth and number of tenants. Where it takes long to fill all
# the queues once, the turns are longer.
tenants:
  tc: {class: throughput}
sweep:
  tenants.tc.pattern: [read, write]
  stack: [stock, opf]
cases:
  - {tenants.tc.count: 1, tenants.tc.depth: 1, tenants.tc.io_size: 4KiB}
  - {tenants.tc.count: 1, tenants.tc.depth: 1, tenants.tc.io_size: 32KiB}
  - {tenants.tc.count: 1, tenants.tc.depth: 1, tenants.tc.io_size: 128KiB}
  - {tenants.tc.count: 1, tenants.tc.depth: 1, tenants.tc.io_size: 512KiB}
  - {tenants.tc.count: 1, tenants.tc.depth: 8, tenants.tc.io_size: 4KiB}
  - {tenants.tc.count: 1, tenants.tc.depth: 8, tenants.tc.io_size: 32KiB}
  - {tenants.tc.count: 1, tenants.tc.depth: 8, tenants.tc.io_size: 128KiB}
  - {tenants.tc.count: 1, tenants.tc.depth: 8, tenants.tc.io_size: 512KiB}
  - {tenants.tc.count: 1, tenants.tc.depth: 128, tenants.tc.io_size: 4KiB}
  - {tenants.tc.count: 1, tenants.tc.depth: 128, tenants.tc.io_size: 32KiB}
  - {tenants.tc.count: 1, tenants.tc.depth: 128, tenants.tc.io_size: 128KiB}
  - {tenants.tc.count: 1, tenants.tc.depth: 128, tenants.tc.io_size: 512KiB}
  - {tenants.tc.count: 4, tenants.tc.depth: 1, tenants.tc.io_size: 4KiB}
  - {tenants.tc.count: 4, tenants.tc.depth: 1, tenants.tc.io_size: 32KiB}
  - {tenants.tc.count: 4, tenants.tc.depth: 1, tenants.tc.io_size: 128KiB}
  - {tenants.tc.count: 4, tenants.tc.depth: 1, tenants.tc.io_size: 512KiB}
  - {tenants.tc.count: 4, tenants.tc.depth: 8, tenants.tc.io_size: 4KiB}
  - {tenants.tc.count: 4, tenants.tc.depth: 8, tenants.tc.io_size: 32KiB}
  - {tenants.tc.count: 4, tenants.tc.depth: 8, tenants.tc.io_size: 128KiB}
  - {tenants.tc.count: 4, tenants.tc.depth: 8, tenants.tc.io_size: 512KiB}
  - {tenants.tc.count: 4, tenants.tc.depth: 128, tenants.tc.io_size: 4KiB}
  - {tenants.tc.count: 4, tenants.tc.depth: 128, tenants.tc.io_size: 32KiB}
  - {tenants.tc.count: 4, tenants.tc.depth: 128, tenants.tc.io_size: 128KiB}
  - {tenants.tc.count: 4, tenants.tc.depth: 128, tenants.tc.io_size: 512KiB, warmup: 0.2, seconds: 0.3}
  - {tenants.tc.count: 64, tenants.tc.depth: 1, tenants.tc.io_size: 4KiB}
  - {tenants.tc.count: 64, tenants.tc.depth: 1, tenants.tc.io_size: 32KiB}
  - {tenants.tc.count: 64, tenants.tc.depth: 1, tenants.tc.io_size: 128KiB}
  - {tenants.tc.count: 64, tenants.tc.depth: 1, tenants.tc.io_size: 512KiB}
  - {tenants.tc.count: 64, tenants.tc.depth: 8, tenants.tc.io_size: 4KiB}
  - {tenants.tc.count: 64, tenants.tc.depth: 8, tenants.tc.io_size: 32KiB}
  - {tenants.tc.count: 64, tenants.tc.depth: 8, tenants.tc.io_size: 128KiB}
  - {tenants.tc.count: 64, tenants.tc.depth: 8, tenants.tc.io_size: 512KiB, warmup: 0.2, seconds: 0.3}
  - {tenants.tc.count: 64, tenants.tc.depth: 128, tenants.tc.io_size: 4KiB}
  - {tenants.tc.count: 64, tenants.tc.depth: 128, tenants.tc.io_size: 32KiB, warmup: 0.2, seconds: 0.3}
  - {tenants.tc.count: 64, tenants.tc.depth: 128, tenants.tc.io_size: 128KiB, warmup: 0.3, seconds: 0.3}
  - {tenants.tc.count: 64, tenants.tc.depth: 128, tenants.tc.io_size: 512KiB, warmup: 1.3, seconds: 1.3}
turns: stack
prepare: none
seconds: 0.15
warmup: 0.05
repeats: 10
figures:
  reads: &speedup
    x: tenants.tc.io_size
    y: tc_speedup
    rows: tenants.tc.count
    columns: tenants.tc.depth
    only: {tenants.tc.pattern: read}
  writes: {<<: *speedup, only: {tenants.tc.pattern: write}}
scales:
  quick: {repeats: 5}
