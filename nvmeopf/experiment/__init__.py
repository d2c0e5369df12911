"""Reads experiment files and runs them."""
