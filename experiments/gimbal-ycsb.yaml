# Figures 10 to 13 of the Gimbal paper: YCSB on RocksDB databases that share fragmented SSDs.
# As it stands, the SSDs are three models on one target, and the databases are small.
tool: ycsb
device: {kind: model, profile: fragmented, count: 3}
# As the paper ran them: ReFlex is calibrated for the fragmented drive, and FlashFQ charges writes as reads.
scheduler_options: {reflex: {write_cost: 9}, flashfq: {write_cost: 1}}
options: {records: 10000, value_size: 1KiB, cache: 64KiB, write_buffer: 1MiB}
tenants:
  # The paper gives no number of threads. The budget is the one that the RocksDB guide sets.
  db: {class: latency, workload: a, count: 24, depth: 8, latency_budget: 32}
sweep:
  tenants.db.workload: [a, b, c, d, f]
cases:
  - {scheduler: fair}
  - {scheduler: reflex}
  - {scheduler: parda}
  - {scheduler: flashfq}
  - {stack: stock}
  - {tenants.db.count: 4}
  - {tenants.db.count: 8}
  - {tenants.db.count: 16}
  - {tenants.db.count: 8, options.balancer: false}
  - {tenants.db.count: 8, options.balancer: false, options.limiter: false}
seconds: 10
warmup: 3
repeats: 5
figures:
  10a-throughput:
    {x: tenants.db.workload, y: ls_iops, title: Operations of all databases, only: {tenants.db.count: 24}}
  10b-mean:
    {x: tenants.db.workload, y: ls_mean, title: Mean read latency, only: {tenants.db.count: 24}}
  10c-p999:
    {x: tenants.db.workload, y: ls_p999, title: p99.9 of reads, only: {tenants.db.count: 24}}
  11-throughput:
    x: tenants.db.count
    y: ls_iops
    title: Operations by the number of databases
    only: {stack: opf, scheduler: fair, options.limiter: true, options.balancer: true}
  12-mean:
    x: tenants.db.count
    y: ls_mean
    title: Mean read latency by the number of databases
    only: {stack: opf, scheduler: fair, options.limiter: true, options.balancer: true}
  13-p999:
    x: tenants.db.workload
    y: ls_p999
    title: p99.9 of reads with the limiter and the balancer
    only: {stack: opf, scheduler: fair, tenants.db.count: 8}
scales:
  # For two cores: eight databases on two models.
  quick:
    device: {count: 2}
    options: {records: 6000}
    tenants: {db: {count: 8}}
    cases:
      - {scheduler: fair}
      - {scheduler: reflex}
      - {scheduler: parda}
      - {scheduler: flashfq}
      - {stack: stock}
      - {tenants.db.count: 1}
      - {tenants.db.count: 4}
      - {options.balancer: false}
      - {options.balancer: false, options.limiter: false}
    seconds: 4
    warmup: 1.5
    repeats: 2
    figures:
      10a-throughput: {only: {tenants.db.count: 8, options.balancer: true, options.limiter: true}}
      10b-mean: {only: {tenants.db.count: 8, options.balancer: true, options.limiter: true}}
      10c-p999: {only: {tenants.db.count: 8, options.balancer: true, options.limiter: true}}
  # The paper's own scale, for a cluster: 24 databases of 10 million records, on three targets with a
  # scratch drive each. A count is that of one initiator node.
  paper:
    pairs: 3
    device: scratch
    options: {records: 10000000, cache: 8MiB, write_buffer: 64MiB}
    tenants: {db: {count: 8}}
    cases:
      - {scheduler: fair}
      - {scheduler: reflex}
      - {scheduler: parda}
      - {scheduler: flashfq}
      - {stack: stock}
      - {tenants.db.count: 1}
      - {tenants.db.count: 3}
      - {tenants.db.count: 5}
      - {tenants.db.count: 3, options.balancer: false}
      - {tenants.db.count: 3, options.balancer: false, options.limiter: false}
    seconds: 60
    warmup: 30
    repeats: 3
    figures:
      10a-throughput: {only: {tenants.db.count: 8}}
      10b-mean: {only: {tenants.db.count: 8}}
      10c-p999: {only: {tenants.db.count: 8}}
      13-p999: {only: {tenants.db.count: 3}}
