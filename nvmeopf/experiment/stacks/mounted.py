"""`stack: mounted`: no target, but a folder that the tenants' nodes have mounted."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.experiment.stacks.base import Server, ServerSpec
from nvmeopf.experiment.stacks.devices import DEVICE_NAME
from nvmeopf.spdk.desired import DesiredTenant, Policy
from nvmeopf.spdk.devices import MIN_EXTENT
from nvmeopf.system.workspace import Workspace, workspace


@dataclass(frozen=True, kw_only=True)
class MountedFolder(Server):
    path: Path

    def log(self) -> str:
        return f"It has none: the files were in {self.path}.\n"


@contextmanager
def mounted_folder(spec: ServerSpec) -> Iterator[MountedFolder]:
    """`spec` has the first of the tenants' nodes in place of a target's."""
    node = spec.node_info.node
    tenants = [
        DesiredTenant(
            name=each.name,
            device=DEVICE_NAME,
            size=spec.setup.options.least_volume // MIN_EXTENT * MIN_EXTENT,
            policy=Policy(tenant_class=each.group.tenant_class),
        )
        for each in spec.pair.members
    ]
    with node.hold(workspace, spec.setup.mount) as held:
        path = held.call(Workspace.folder)
        # The ranks may be another user than this node's agent, as where NFS squashes root.
        node.run(["chmod", "1777", path])
        yield MountedFolder(spec, tenants, path=path)
