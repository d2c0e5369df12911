"""One SPDK target: building it, starting it, and giving it devices and tenants by RPC."""
