"""What is done on a machine: its processes, files, drives and kernel.

A node over SSH has no nvmeopf installed. It is sent this package, `errors` and `units`, and runs
them on its own Python. So these modules import only those and the standard library.
"""
