# One RocksDB database on two fragmented SSDs, beside bulk writers.
tool: ycsb
# Any slower, and stock SPDK would not finish the 10,000 reads that a p99.9 needs, even in workload B.
device: {kind: model, profile: fragmented, slowdown: 2}
options: {records: 30000, cache: 256KiB, write_buffer: 4MiB}
tenants:
  db: {class: latency, workload: a, depth: 8}
  bulk: {class: throughput, pattern: write, io_size: 128KiB, depth: 32, neighbour: true}
sweep:
  tenants.db.workload: [a, b]
  stack: [stock, opf]
cases:
  - {case: writer on one SSD}
  - {case: writer on each, tenants.bulk.count: 2}
  # So few writes fit in the model's controller, and hold up no read.
  - {case: shallow writer on each, tenants.bulk.count: 2, tenants.bulk.depth: 4}
seconds: 10
warmup: 2
repeats: 3
figures:
  p999: {x: tenants.db.workload, y: ls_p999, columns: case, title: p99.9 of reads}
  throughput: {x: tenants.db.workload, y: ls_iops, columns: case, title: Operations}
scales:
  # What the limiter and the balancer each add, with a shallow writer on one SSD.
  parts:
    tenants: {bulk: {depth: 4}}
    sweep: {stack: [opf]}
    cases:
      - {case: neither, options.limiter: false, options.balancer: false}
      - {case: limiter, options.balancer: false}
      - {case: both}
    seconds: 8
