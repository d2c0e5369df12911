"""What every operation works with: a home, its store, and the caller."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from uuid import UUID, uuid4

from nvmeopf.errors import ConflictError, ForbiddenError
from nvmeopf.nodes.fleet import Fleet
from nvmeopf.schema.access import Role
from nvmeopf.schema.fields import SUBNQN_PREFIX
from nvmeopf.store.database import Database
from nvmeopf.system.files import write_whole
from nvmeopf.system.locks import is_taken, named_lock

HIDDEN = "(hidden)"
_HOST_NQN = re.compile(rf"(?!{re.escape(SUBNQN_PREFIX)})nqn\.[^\s,]+")


@dataclass(frozen=True)
class Context:
    """What an operation works with: a home, its store and locks, and the caller's rights.

    Take locks in this order: a tenant's copy lock, its own lock, then the tokens' or the cluster's,
    then a target's. A calibration takes its lock with no other held, and others only test it.
    """

    home: Path
    database: Database
    notify: Callable[[str], None]
    actor: str
    # The address that the caller's request came from.
    source: str | None = None
    role: Role = "admin"
    # The only tenant that a tenant token may see.
    only_tenant: UUID | None = None
    sees_keys: bool = True
    # Where the caller may put new file devices. None for anywhere.
    device_folders: tuple[Path, ...] | None = None
    # Whether the caller's experiments may run programs, and read this machine's files.
    allows_programs: bool = True
    fleet: Fleet = field(default_factory=Fleet)

    def require_admin(self) -> None:
        if self.role != "admin":
            raise ForbiddenError("this needs an admin token")

    def require_viewer(self) -> None:
        """For looking at the cluster, which an admin may too."""
        if self.role == "tenant":
            raise ForbiddenError("this needs an admin token or a viewer token")

    def refuse_viewer(self) -> None:
        if self.role == "viewer":
            raise ForbiddenError("a viewer token can change nothing")

    def require_keys(self) -> None:
        if not self.sees_keys:
            raise ForbiddenError("this token may not fetch keys: name the key's file instead")

    def shown(self, text: str) -> str:
        """The text as the caller may see it. A viewer sees no host's NQN."""
        return _HOST_NQN.sub(HIDDEN, text) if self.role == "viewer" else text

    def identity(self) -> str:
        """The home's UUID. It tells its targets from another home's on the same node."""
        file = self.home / "identity"
        if not file.exists():
            with named_lock(self.home / "locks", "identity"):
                if not file.exists():
                    write_whole(file, f"{uuid4()}\n")
        return file.read_text().strip()

    @property
    def down_marker(self) -> Path:
        """A file that a `down` leaves if the store is broken. While it exists, no target runs."""
        return self.home / "down"

    def lock_tenant(self, name: str) -> AbstractContextManager[None]:
        return named_lock(self.home / "locks", f"tenant {name}")

    def lock_copying(self, tenant: UUID) -> AbstractContextManager[None]:
        """Held for as long as a command waits for a copy of the tenant's."""
        return named_lock(self.home / "locks", f"copying {tenant}")

    def is_copying(self, tenant: UUID) -> bool:
        return is_taken(self.home / "locks", f"copying {tenant}")

    def lock_run(self, run_id: str) -> AbstractContextManager[None]:
        """Taken before the queue's lock, and with none of the others."""
        return named_lock(self.home / "locks", f"run {run_id}")

    def lock_queue(self, *, shared: bool = False) -> AbstractContextManager[None]:
        """Keeps the runs' rows in step with their workers. Shared for reading."""
        return named_lock(self.home / "locks", "queue", shared=shared)

    def lock_tokens(self) -> AbstractContextManager[None]:
        return named_lock(self.home / "locks", "tokens")

    def lock_cluster(self) -> AbstractContextManager[None]:
        """For changing the cluster, and for claiming a tenant's name or space."""
        return named_lock(self.home / "locks", "cluster")

    def lock_target(self, name: str, *, shared: bool = False) -> AbstractContextManager[None]:
        """Shared for changing one tenant, both in the store and on the target."""
        return named_lock(self.home / "locks", f"target {name}", shared=shared)

    def lock_cores(self, ssh: str | None) -> AbstractContextManager[None]:
        """For choosing a core on a machine and starting a target on it. It is taken last."""
        return named_lock(self.home / "locks", f"cores {ssh}")

    def lock_calibration(self, device: str) -> AbstractContextManager[None]:
        """While it is held, the reconciler keeps the device's scheduler and temporary volume."""
        return named_lock(self.home / "locks", f"calibration {device}")

    def is_calibrating(self, device: str) -> bool:
        return is_taken(self.home / "locks", f"calibration {device}")

    def refuse_if_calibrating(self, device: str) -> None:
        if self.is_calibrating(device):
            raise ConflictError(f"the device {device} is being calibrated")

    def is_changing(self, target: str) -> bool:
        return any(is_taken(self.home / "locks", name) for name in ("cluster", f"target {target}"))
