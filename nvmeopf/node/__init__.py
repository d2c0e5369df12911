"""The machine that targets and tools run on."""
