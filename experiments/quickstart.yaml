# One latency tenant beside four throughput tenants, on stock SPDK and on oPF. About a minute.
device: {kind: memory}
tenants:
  ls: {class: latency, count: 1, pattern: randread, io_size: 4KiB, depth: 1}
  tc: {class: throughput, count: 4, pattern: read, io_size: 4KiB, depth: 128, window: auto}
sweep:
  stack: [stock, opf]
  tenants.tc.pattern: [read, write]
  # Window 1 coalesces nothing, so it shows what the transport gives by itself.
  tenants.tc.window: [1, auto]
# Many short turns tell a difference from noise better than a few long measurements do.
turns: stack
seconds: 0.2
warmup: 0.05
repeats: 25
