# Figure 18 of the oAF paper: four HDF5 programs on one node, each with a target of its own. More and more
# of those targets are on that node too, and so are reached through shared memory.
tool: hdf5
options: {particles: 16M, steps: 1}
pairs: 4
link: 25Gbps
tenants:
  rank: {class: throughput, io_size: 512KiB, depth: 16}
sweep:
  tenants.rank.pattern: [write, read]
  near_targets: [0, 1, 2, 3]
repeats: 5
figures:
  18-bandwidth:
    {x: near_targets, y: bandwidth, columns: tenants.rank.pattern, title: By the targets on the programs' node}
scales:
  quick: {options: {particles: 2M}, repeats: 3}
  # For a cluster with four targets, and one more node.
  cluster: {link: none}
