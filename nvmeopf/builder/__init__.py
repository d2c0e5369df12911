"""Builds the data path into a cache."""
