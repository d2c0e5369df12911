"""Experiments that are submitted to run in the background."""
