"""The home's copy of the cluster, from which `up` recovers when the store is lost or old."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nvmeopf.cluster.layout import stored_nodes, stored_spec
from nvmeopf.document import read_document
from nvmeopf.errors import InputError, StoreError
from nvmeopf.paths import default_home
from nvmeopf.schema.cluster import ClusterSpec, DeviceSpec, TargetSpec
from nvmeopf.spdk.daemon import Daemon
from nvmeopf.store.context import Context
from nvmeopf.store.faults import REBUILD, StoreFaultError, disk_fault, make_room
from nvmeopf.system.machine import listening_socket
from nvmeopf.units import GIB
from nvmeopf.validation import parse

_DEFAULT_SIZE = 100 * GIB
_NVME_PORT = 4420
# Below the ports that the kernel hands to outgoing connections.
_OTHER_PORTS = range(20000, 30000)


@contextmanager
def saving_copy(context: Context, spec: ClusterSpec) -> Iterator[None]:
    """Write a new copy before the block, and let it replace the last one after the block."""
    draft = context.home / "cluster.json.new"
    make_room(context.home)
    try:
        with draft.open("w", encoding="utf-8") as file:
            print(spec.model_dump_json(indent=2, exclude_none=True), file=file, flush=True)
            os.fsync(file.fileno())
    except OSError as error:
        fault = disk_fault(context.home, draft)
        raise fault or StoreError(f"cannot write {draft}: {error.strerror}") from error
    yield
    draft.replace(context.home / "cluster.json")


def saved_copy(context: Context) -> ClusterSpec:
    """The copy, or an empty cluster if it is damaged: that must not stop a whole store."""
    with suppress(InputError):
        copy = read_document(context.home / "cluster.json", "a cluster", "targets")
        return parse(ClusterSpec, copy.data)
    return ClusterSpec(nodes={}, targets={})


def known_spec(context: Context) -> ClusterSpec:
    """The stored cluster, and whatever only the home's copy has."""
    stored, copy = stored_spec(context), saved_copy(context)
    targets = dict(copy.targets)
    for name, target in stored.targets.items():
        devices = targets.get(name, target).devices | target.devices
        targets[name] = target.model_copy(update={"devices": devices})
    return ClusterSpec(nodes=copy.nodes | stored.nodes, targets=targets)


def lost_store(context: Context) -> StoreFaultError | None:
    """Whether the store has no cluster, though the home has had one."""
    if stored_nodes(context) or not saved_copy(context).targets:
        return None
    problem = f"the store is new or was lost: it lacks the cluster in {context.home}/cluster.json"
    return StoreFaultError(problem, REBUILD)


def _default_port(context: Context) -> int:
    """Each home starts looking at a port of its own, which stays free while it is down."""
    if (daemon := Daemon(context.home / "targets" / "local")).pid:
        return daemon.config.port or _NVME_PORT
    offset = int.from_bytes(hashlib.sha256(os.fsencode(context.home)).digest()[:4], "little")
    first = _NVME_PORT if context.home == default_home() else _OTHER_PORTS[offset % 10000]
    for port in range(first, first + 100):
        with suppress(OSError), listening_socket("127.0.0.1", port):
            return port
    return first


def fallback_spec(context: Context, *, has_store: bool = True) -> ClusterSpec:
    """What `up` starts when it is given no file: the known cluster, or else a local target."""
    if (known := known_spec(context) if has_store else saved_copy(context)).nodes:
        return known
    devices = {"disk": DeviceSpec(kind="file", size=_DEFAULT_SIZE)}
    return ClusterSpec(targets={"local": TargetSpec(port=_default_port(context), devices=devices)})
