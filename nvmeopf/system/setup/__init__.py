"""Sets a node up. The modules in ansible/library/ call this code, and so does the node at boot."""
