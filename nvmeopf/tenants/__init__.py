"""Registering, changing and deleting tenants, and the tokens that speak for them."""
