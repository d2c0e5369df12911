"""A node over SSH."""
