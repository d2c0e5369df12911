"""What every operation works with: a home, its store, and the caller."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from nvmeopf.control.daemon import Daemon
from nvmeopf.errors import ForbiddenError
from nvmeopf.node.locks import named_lock
from nvmeopf.store.database import Database
from nvmeopf.store.tables import DeviceRow


@dataclass(frozen=True)
class Context:
    """Locks are taken in this order: a tenant's, the tokens' or the cluster's, a target's."""

    home: Path
    database: Database
    notify: Callable[[str], None]
    actor: str
    # The only tenant that the caller may see. None for an admin.
    only_tenant: UUID | None = None
    # Where the caller may put new file devices. None for anywhere.
    device_folders: tuple[Path, ...] | None = None

    def require_admin(self) -> None:
        if self.only_tenant:
            raise ForbiddenError("this needs an admin token")

    def daemon(self, target: str) -> Daemon:
        return Daemon(self.home / "targets" / target)

    def file_of(self, device: DeviceRow) -> Path | None:
        return self.home / "devices" / device.path if device.path else None

    def lock_tenant(self, name: str) -> AbstractContextManager[None]:
        return named_lock(self.home / "locks", f"tenant {name}")

    def lock_run(self, run_id: str) -> AbstractContextManager[None]:
        """Taken before the queue's own lock, and with none of the others."""
        return named_lock(self.home / "locks", f"run {run_id}")

    def lock_tokens(self) -> AbstractContextManager[None]:
        return named_lock(self.home / "locks", "tokens")

    def lock_cluster(self) -> AbstractContextManager[None]:
        """For changing the cluster, and for claiming a tenant's name or space."""
        return named_lock(self.home / "locks", "cluster")

    def lock_target(self, name: str, *, shared: bool = False) -> AbstractContextManager[None]:
        """Shared for changing one tenant, both in the store and on the target."""
        return named_lock(self.home / "locks", f"target {name}", shared=shared)
