# Does a host that adapts its window on line gain on the picker? Window 1 shows what is at stake.
tenants:
  ls: {class: latency, pattern: randread}
  tc: {class: throughput, count: 4}
sweep:
  tenants.tc.pattern: [read, write]
  tenants.tc.window: [1, auto, adaptive]
seconds: 0.5
warmup: 0.5
repeats: 21
