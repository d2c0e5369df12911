# Figures 17 and 18 of the Gimbal paper, on the modelled SSD: the device's latency and bandwidth as
# the load rises, with congestion control and without.
device: {kind: model}
tenants:
  read: {class: throughput, pattern: randread, depth: 32}
sweep:
  tenants.read.count: [1, 2, 4, 8]
  tenants.read.io_size: [4KiB, 128KiB]
  scheduler: [fair, none]
seconds: 10
warmup: 2
repeats: 3
figures:
  17-bandwidth:
    {x: tenants.read.count, y: bandwidth, columns: tenants.read.io_size, title: Bandwidth by readers}
  18-device-latency:
    x: tenants.read.count
    y: device_time
    columns: tenants.read.io_size
    y_scale: log
    title: Mean time in the device by readers
scales:
  quick:
    seconds: 1
    warmup: 0.5
    repeats: 2
