"""The nvmeopf command."""
