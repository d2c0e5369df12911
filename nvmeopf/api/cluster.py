"""/v1/cluster, /v1/status, /v1/doctor, /v1/nodes, /v1/targets and /v1/devices"""

from fastapi import APIRouter

from nvmeopf.api.dependencies import After, Caller, Limit, OnTarget, failures
from nvmeopf.schema.base import DEFAULT_PAGE, Page
from nvmeopf.schema.calibration import Calibrate, Calibrated
from nvmeopf.schema.cluster import ClusterSpec, DeviceChange, NewDevice, NewNode, NewTarget, Up
from nvmeopf.schema.hosts import Connection
from nvmeopf.schema.status import Device, Diagnosis, Node, Status, Target, Upgrade, UpResult

router = APIRouter(tags=["cluster"])


@router.get("/status")
def get_status(service: Caller) -> Status:
    """Every target with its devices, and all that is not as it should be."""
    return service.cluster.status()


@router.get("/doctor")
def get_diagnosis(service: Caller) -> Diagnosis:
    """What is wrong with the stored cluster and its nodes, each finding with its fix."""
    return service.cluster.doctor()


@router.get("/cluster")
def get_cluster(service: Caller) -> ClusterSpec:
    """The stored cluster, as a cluster file."""
    return service.cluster.spec()


@router.post("/cluster/up", responses=failures(400, 409))
def bring_up(service: Caller, request: Up) -> UpResult:
    """Starts the targets. `changes` says what it did or, with `check`, what it would do.

    If something new does not work, nothing is changed. If something that was already stored does
    not work, all else comes up, and `problems` says what did not.
    """
    return service.cluster.up(request)


@router.post("/cluster/down")
def bring_down(service: Caller) -> Status:
    """Stops every target. Files keep their data. Each target's `disconnected` names its hosts."""
    return service.cluster.down()


@router.post("/cluster/upgrade")
def restart_outdated_targets(service: Caller) -> Upgrade:
    """Restarts each target that runs an older data path, until one does not come back."""
    return service.cluster.restart_outdated()


@router.get("/nodes")
def list_nodes(service: Caller, after: After = None, limit: Limit = DEFAULT_PAGE) -> Page[Node]:
    """The nodes, sorted by name."""
    return service.cluster.nodes(after, limit)


@router.post("/nodes", status_code=201, responses=failures(400, 409))
def add_node(service: Caller, new: NewNode) -> Node:
    """Adds a machine that the server reaches by `ssh`, or else one of the server's addresses."""
    return service.cluster.add_node(new)


@router.get("/nodes/{name}", responses=failures(404))
def get_node(service: Caller, name: str) -> Node:
    """One node, with its address."""
    return service.cluster.node(name)


@router.delete("/nodes/{name}", status_code=204, responses=failures(404, 409))
def remove_node(service: Caller, name: str) -> None:
    """Forgets a node that has no targets."""
    service.cluster.remove_node(name)


@router.get("/targets")
def list_targets(service: Caller, after: After = None, limit: Limit = DEFAULT_PAGE) -> Page[Target]:
    """The targets, sorted by name."""
    return service.cluster.targets(after, limit)


@router.post("/targets", status_code=201, responses=failures(400, 409))
def add_target(service: Caller, new: NewTarget) -> Target:
    """Adds a target, which is running when this answers."""
    return service.cluster.add_target(new)


@router.get("/targets/{name}", responses=failures(404))
def get_target(service: Caller, name: str) -> Target:
    """One target, with its state and devices."""
    return service.cluster.target(name)


@router.delete("/targets/{name}", status_code=204, responses=failures(404, 409))
def remove_target(service: Caller, name: str) -> None:
    """Stops and forgets a target that has no tenants. Its files stay."""
    service.cluster.remove_target(name)


@router.post("/targets/{name}/start", responses=failures(404))
def start_target(service: Caller, name: str) -> Target:
    """Starts it if need be, and reconciles it. If it fails, `problem` says why."""
    return service.cluster.start_target(name)


@router.post("/targets/{name}/stop", responses=failures(404))
def stop_target(service: Caller, name: str) -> Target:
    """It stays stopped until it is started by name. `disconnected` names the hosts that it had."""
    return service.cluster.stop_target(name)


@router.post("/targets/{name}/restart", responses=failures(404))
def restart_target(service: Caller, name: str) -> Target:
    """Stops it if it is running, and starts it. `disconnected` names the hosts that it had."""
    return service.cluster.restart_target(name)


@router.get("/targets/{name}/connections", responses=failures(404))
def list_target_connections(service: Caller, name: str) -> Page[Connection]:
    """The hosts that are connected to its tenants now, all on one page."""
    return service.cluster.target_connections(name)


@router.get("/devices")
def list_devices(
    service: Caller, after: After = None, limit: Limit = DEFAULT_PAGE, target: OnTarget = None
) -> Page[Device]:
    """The devices, sorted by target and name."""
    return service.cluster.devices(after, limit, target=target)


@router.post("/targets/{target}/devices", status_code=201, responses=failures(400, 404, 409))
def add_device(service: Caller, target: str, new: NewDevice) -> Device:
    """A file that holds data is refused. To adopt or erase one, use /v1/cluster/up."""
    return service.cluster.add_device(target, new)


@router.get("/targets/{target}/devices/{name}", responses=failures(404))
def get_device(service: Caller, target: str, name: str) -> Device:
    """One device, with its free space, its calibration, and what its scheduler sees."""
    return service.cluster.device(target, name)


@router.patch("/targets/{target}/devices/{name}", responses=failures(400, 404, 409))
def update_device(service: Caller, target: str, name: str, change: DeviceChange) -> Device:
    """Grows a file device, while its tenants do I/O."""
    return service.cluster.update_device(target, name, change)


@router.post("/targets/{target}/devices/{name}/calibrate", responses=failures(400, 404, 409))
def calibrate_device(
    service: Caller, target: str, name: str, request: Calibrate | None = None
) -> Calibrated:
    """Measures it on a temporary volume, and answers once the result is stored and applied.

    A device that is serving I/O is refused.
    """
    return service.cluster.calibrate(target, name, request)


@router.delete("/targets/{target}/devices/{name}", status_code=204, responses=failures(404, 409))
def remove_device(service: Caller, target: str, name: str) -> None:
    """Closes and forgets a device that has no tenants. Its file stays."""
    service.cluster.remove_device(target, name)
