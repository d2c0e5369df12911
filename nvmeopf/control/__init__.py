"""Starts SPDK targets and provisions devices and tenants on them."""
