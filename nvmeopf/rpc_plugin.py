"""Our RPCs for `spdk-rpc --plugin nvmeopf.rpc_plugin`. See docs/reference/rpc.md."""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

from nvmeopf.units import parse_size


def size(text: str) -> int:
    """argparse calls a bad value by this function's name."""
    return parse_size(text)


def key_in(path: str) -> str:
    """On the command line, other users could see it."""
    try:
        return Path(path).read_text().strip()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read it: {error.strerror}") from error


_TEXT: dict[str, Any] = {}
_NUMBER = {"type": int}
_SIZE = {"type": size}
_KEY = {"type": key_in, "metavar": "KEY_FILE"}
_FLAG = {"action": "store_const", "const": True}
_DEVICE = {
    "bdev": _TEXT,
    "--core": _NUMBER,
    "--measure": {"action": argparse.BooleanOptionalAction},
}

_METHODS: dict[str, tuple[str, dict[str, dict[str, Any]]]] = {
    "opf_tenant_set": (
        "Create or change a tenant's policy",
        {
            "subnqn": _TEXT,
            "--hostnqn": _TEXT,
            "--class": {"choices": ["latency", "throughput"]},
            "--window": _NUMBER,
            "--latency-budget": _NUMBER,
            "--weight": _NUMBER,
            "--max-iops": _NUMBER,
            "--max-bytes-per-s": _SIZE,
            "--p99-target-us": _NUMBER,
            "--channel": {"choices": ["auto", "tcp", "shm"]},
            "--ivshmem": _SIZE,
            "--allow": {"nargs": "*", "metavar": "NETWORK"},
        },
    ),
    "opf_tenant_list": (
        "List tenants' policies and counts",
        {
            "--subnqn": _TEXT,
            "--after": _NUMBER,
            "--limit": _NUMBER,
            "--precision": _NUMBER,
            "--histograms": {"action": argparse.BooleanOptionalAction},
        },
    ),
    "opf_connection_list": ("List the hosts that are connected", {"--subnqn": _TEXT}),
    "opf_core_list": ("List each core's longest stalls", {"--seconds": _NUMBER}),
    "opf_queue_limits": ("List the subsystems that may open no more queues", {}),
    "opf_tenant_delete": ("Forget a tenant's policy", {"subnqn": _TEXT, "--hostnqn": _TEXT}),
    "opf_evict": ("Disconnect hosts that are no longer allowed", {"--subnqn": _TEXT}),
    "opf_host_set_keys": (
        "Replace the keys that a host must prove. With none, it needs none",
        {
            "subnqn": _TEXT,
            "hostnqn": _TEXT,
            "--dhchap-key": _KEY,
            "--dhchap-ctrl-key": _KEY,
            "--tls-key": _KEY,
        },
    ),
    "opf_host_list_keys": ("List the IDs of hosts' keys", {"--subnqn": _TEXT}),
    "opf_key_add": (
        "Put a key for the stock transport in SPDK's keyring",
        {"name": _TEXT, "key": _KEY},
    ),
    "opf_key_delete": ("Forget a key", {"name": _TEXT}),
    "opf_get_info": ("Show the target's SPDK, and its features", {}),
    "opf_get_options": ("Show the transport's options", {}),
    "opf_set_options": (
        "Change the transport's options",
        {
            "--execute": {"choices": ["on_arrival", "on_drain"]},
            "--batch-size": _SIZE,
            "--tenant-buffer-size": _SIZE,
            "--chunk-size": _SIZE,
            "--shm-limit": _SIZE,
            "--spin-us": _NUMBER,
            "--drain-timeout-us": _NUMBER,
            "--connect-timeout-ms": _NUMBER,
            "--stall-timeout-ms": _NUMBER,
        },
    ),
    "opf_get_marks": ("Show the DSCP and the socket priority of each class", {}),
    "opf_set_mark": (
        "Mark a class's connections. What is left out becomes 0",
        {"class": {"choices": ["latency", "throughput"]}, "--dscp": _NUMBER, "--priority": _NUMBER},
    ),
    "opf_set_tc_limit": ("Bound a device's TC requests", {"bdev": _TEXT, "tc_limit": _NUMBER}),
    "opf_scheduler_set": (
        "Set a device's scheduler. What is left out returns to its default",
        {
            "bdev": _TEXT,
            "--scheduler": {"choices": ["none", "fair"]},
            "--min-latency-us": _NUMBER,
            "--max-latency-us": _NUMBER,
            "--command-cost": _SIZE,
            "--worst-write-cost-percent": _NUMBER,
            "--capacity-bytes-per-s": _SIZE,
        },
    ),
    "opf_scheduler_load": (
        "Give a device a scheduler from a shared library",
        {"bdev": _TEXT, "path": _TEXT, "--options": {"type": json.loads}},
    ),
    "opf_scheduler_list": ("List devices' schedulers and what they see", {"--bdev": _TEXT}),
    "opf_model_create": (
        "Make a bdev that is a modelled SSD",
        {
            "name": _TEXT,
            "size": _SIZE,
            "profile": {"choices": ["clean", "fragmented"]},
            "--slowdown": _NUMBER,
        },
    ),
    "opf_model_delete": ("DESTROY a modelled SSD", {"name": _TEXT}),
    "opf_file_open": ("Make a bdev of a file", {"name": _TEXT, "path": _TEXT}),
    "opf_file_close": ("Remove a file's bdev", {"name": _TEXT}),
    "opf_nvme_open": (
        "Make a bdev of an NVMe drive",
        {
            "name": _TEXT,
            "pci": _TEXT,
            "--timeout-seconds": _NUMBER,
            "--write-zeroes": {"action": argparse.BooleanOptionalAction},
        },
    ),
    "opf_nvme_close": ("Remove a drive's bdev, and shut the drive down", {"name": _TEXT}),
    "opf_device_scan": ("Find out whether a bdev is blank", {"bdev": _TEXT, "seconds": _NUMBER}),
    "opf_device_format": (
        "ERASE a bdev and open it as a device",
        _DEVICE | {"--background": _FLAG, "--size": _SIZE},
    ),
    "opf_device_open": (
        "Open a device by its label",
        _DEVICE | {"--uuid": _TEXT, "--repair": _FLAG, "--pause-format": _FLAG},
    ),
    "opf_device_grow": ("Give a device the space that its file has gained", {"bdev": _TEXT}),
    "opf_device_list": ("List devices and their volumes", {"--name": _TEXT}),
    "opf_set_bypass": (
        "Let volumes' reads and writes skip the block layer beneath them",
        {"--enabled": {"action": argparse.BooleanOptionalAction, "required": True}},
    ),
    "opf_volume_create": (
        "Create a volume",
        {
            "bdev": _TEXT,
            "name": _TEXT,
            "size": _SIZE,
            "uuid": _TEXT,
            "--note": _TEXT,
            "--block-size": _SIZE,
            "--incomplete": _FLAG,
        },
    ),
    "opf_volume_update": (
        "Grow a volume or change its note",
        {"bdev": _TEXT, "name": _TEXT, "--size": _SIZE, "--note": _TEXT, "--reservation": _TEXT},
    ),
    "opf_volume_measure": ("Measure a device's reads in a volume", {"bdev": _TEXT, "name": _TEXT}),
    "opf_volume_delete": ("DESTROY a volume", {"bdev": _TEXT, "name": _TEXT}),
    "opf_copy_start": (
        "Start to copy or move a volume. A destination's data is DESTROYED",
        {
            "id": _TEXT,
            **dict.fromkeys(("--source", "--destination", "--bdev", "--socket"), _TEXT),
            "--mirror": _FLAG,
        },
    ),
    "opf_copy_list": ("List the copies, and how far each has come", {}),
    "opf_copy_finish": ("Let a mirror end", {"id": _TEXT}),
    "opf_copy_delete": ("Forget a copy, and cancel it unless it is over", {"id": _TEXT}),
}


def _call(method: str, keys: list[str], arguments: argparse.Namespace) -> None:
    params = {key: value for key in keys if (value := getattr(arguments, key)) is not None}
    result = arguments.client.call(method, params)
    if result not in (True, None):
        print(json.dumps(result, indent=2))


def spdk_rpc_plugin_initialize(subparsers: Any) -> None:
    for method, (summary, arguments) in _METHODS.items():
        parser = subparsers.add_parser(method, help=summary, description=summary)
        keys = [parser.add_argument(name, **options).dest for name, options in arguments.items()]
        parser.set_defaults(func=partial(_call, method, keys))
