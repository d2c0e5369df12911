"""What is done on a machine: its processes, files, drives and kernel.

A node has no nvmeopf installed. It is sent this package, `errors` and `units` as part of the agent,
and runs them on its own Python. So these modules import only those and the standard library.
"""
