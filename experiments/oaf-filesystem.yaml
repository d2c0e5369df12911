# Figures 16 and 17 of the oAF paper: one HDF5 rank on a volume, against a mounted filesystem.
# The paper's was NFS. Copy this file, and name a folder on yours.
mount: /var/tmp
tool: hdf5
tenants:
  rank: {class: throughput, io_size: 512KiB, depth: 16}
sweep:
  tenants.rank.pattern: [write, read]
  shape:
    16M particles, 1 step: {options.particles: 16M, options.steps: 1}
    8M particles, 8 steps: {options.particles: 8M, options.steps: 8}
cases:
  - {stack: mounted}
  - {stack: opf, channel: tcp}
  - {stack: opf, channel: shm}
repeats: 5
figures:
  16-17-bandwidth: {x: tenants.rank.pattern, y: bandwidth, columns: shape}
scales:
  quick: {repeats: 2}
  # The paper's program, with your own h5bench.
  h5bench: {tool: h5bench}
