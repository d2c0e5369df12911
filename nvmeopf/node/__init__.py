"""The machines that targets and tools run on.

A node over SSH has no nvmeopf installed. It is sent this folder, `errors`, `files` and `units`, and
runs them on its own Python. So a module that has functions for a `Node` to call imports only those
and the standard library.
"""
