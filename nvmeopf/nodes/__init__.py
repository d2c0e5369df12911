"""Calls the functions of `system` on a node: this machine, or one over SSH."""
