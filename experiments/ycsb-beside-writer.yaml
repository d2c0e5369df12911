# One RocksDB database on two fragmented SSDs, with a bulk writer on one of them or on both.
tool: ycsb
# Any slower, and stock SPDK would not finish the 10,000 reads that a p99.9 needs.
device: {kind: model, profile: fragmented, slowdown: 2}
options: {records: 30000, cache: 256KiB, write_buffer: 4MiB}
tenants:
  db: {class: latency, workload: a, depth: 8}
  bulk: {class: throughput, pattern: write, io_size: 128KiB, depth: 4, neighbour: true}
sweep:
  tenants.db.workload: [a, b]
  tenants.bulk.count: [1, 2]
  stack: [stock, opf]
seconds: 8
warmup: 2
repeats: 3
figures:
  p999: {x: tenants.db.workload, y: ls_p999, columns: tenants.bulk.count, title: p99.9 of reads}
  throughput: {x: tenants.db.workload, y: ls_iops, columns: tenants.bulk.count, title: Operations}
scales:
  # What the limiter and the balancer each add, with the writer on one SSD.
  parts:
    sweep: {tenants.bulk.count: [1], stack: [opf]}
    cases:
      - {options.limiter: false, options.balancer: false}
      - {options.limiter: true, options.balancer: false}
      - {options.limiter: true, options.balancer: true}
