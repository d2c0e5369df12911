"""Nodes, targets and devices: the cluster file, `up` and `down`, `status` and `doctor`."""
