"""What the playbooks do on a node that no module of Ansible's own does, and what boot does again.

They run on the node's own Python, so they import only what `nvmeopf.node` may, and that package.
"""
