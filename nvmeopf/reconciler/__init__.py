"""Makes each target match the store: its process, its devices and its tenants."""
