"""The Linux kernel's own NVMe/TCP host and target, and its block devices."""
