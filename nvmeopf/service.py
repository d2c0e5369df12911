"""Service, the Python API of a home on this machine. The command and the REST API both use it.

Each part is imported at its first use, so that a command loads only what it needs.
"""

from __future__ import annotations

import copy
import getpass
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from nvmeopf.paths import home_dir
from nvmeopf.store.audit import AuditService, keep_pruning
from nvmeopf.store.context import Context
from nvmeopf.store.database import Database
from nvmeopf.tenants.tokens import TokensService, authenticate

if TYPE_CHECKING:
    from nvmeopf import Stats, TenantStats, WindowChoice, Workload
    from nvmeopf.cluster.health import Health
    from nvmeopf.cluster.service import ClusterService
    from nvmeopf.runs.service import RunsService
    from nvmeopf.tenants.images import ImagesService
    from nvmeopf.tenants.moves import MovesService
    from nvmeopf.tenants.service import TenantsService
    from nvmeopf.tenants.snapshots import SnapshotsService


def _login() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return str(os.getuid())


class Service:
    """A home on this machine, with an admin's rights.

    Any number of threads and processes can use one home at once.

    `home` and `database_url` default to NVMEOPF_HOME and NVMEOPF_DATABASE_URL. `notify` is told
    of slow steps. A store that does not open raises StoreError here, or with `require_store=False`
    only from what needs it, which `cluster.down()` and `cluster.doctor()` do not.
    """

    def __init__(
        self,
        home: Path | str | None = None,
        database_url: str | None = None,
        notify: Callable[[str], None] = lambda _: None,
        *,
        require_store: bool = True,
    ) -> None:
        home = Path(os.path.normpath(Path(home).absolute() if home else home_dir()))
        database = Database(home, database_url, lazy=not require_store)
        self._context = Context(home, database, notify, f"user:{_login()}")

    def with_token(
        self,
        token: str,
        device_folders: Iterable[Path] = (),
        *,
        allow_programs: bool = False,
        source: str | None = None,
    ) -> Service:
        """The home with a token's rights. New file devices must be in it or `device_folders`.

        `source` is the caller's address, for the audit log.
        """
        narrowed = copy.copy(self)
        context = authenticate(self._context, token)
        narrowed._context = replace(
            context,
            device_folders=tuple(device_folders),
            allows_programs=allow_programs,
            source=source,
        )
        return narrowed

    @property
    def tenants(self) -> TenantsService:
        from nvmeopf.tenants.service import TenantsService

        return TenantsService(self._context)

    @property
    def snapshots(self) -> SnapshotsService:
        from nvmeopf.tenants.snapshots import SnapshotsService

        return SnapshotsService(self._context)

    @property
    def moves(self) -> MovesService:
        from nvmeopf.tenants.moves import MovesService

        return MovesService(self._context)

    @property
    def images(self) -> ImagesService:
        from nvmeopf.tenants.images import ImagesService

        return ImagesService(self._context)

    @property
    def cluster(self) -> ClusterService:
        from nvmeopf.cluster.service import ClusterService

        return ClusterService(self._context)

    @property
    def runs(self) -> RunsService:
        from nvmeopf.runs.service import RunsService

        return RunsService(self._context)

    @property
    def tokens(self) -> TokensService:
        return TokensService(self._context)

    @property
    def audit(self) -> AuditService:
        return AuditService(self._context)

    def stats(self, *, target: str | None = None, timeout: float | None = None) -> Stats:
        """A target that does not begin to answer within `timeout` seconds is left out."""
        from nvmeopf.cluster.stats import all_stats

        return all_stats(self._context, target, timeout)

    def scrape(self, timeout: float) -> tuple[Stats, Health]:
        """What /metrics shows. Its histograms have one bucket to a power of two."""
        from nvmeopf.cluster.health import health
        from nvmeopf.cluster.stats import all_stats

        stats = all_stats(self._context, None, timeout, precision=0)
        return stats, health(self._context, {name for name, up in stats.targets.items() if up})

    def tenant_stats(self, name: str) -> TenantStats:
        from nvmeopf.cluster.stats import tenant_stats

        return tenant_stats(self._context, name)

    def window(self, workload: Workload) -> WindowChoice:
        from nvmeopf.window import choose_window

        return choose_window(workload, self._context.home)

    def check_store(self) -> None:
        """Raise StoreError unless the store answers."""
        self._context.database.ping()

    def watch(self, stop: threading.Event, audit_retention: timedelta | None = None) -> None:
        """Restart targets and runs that die, and mend what drifts, until `stop` is set.

        With `audit_retention`, it also deletes the audit log's entries that are older than that.
        """
        from nvmeopf.reconciler.watch import watch
        from nvmeopf.runs.queue import watch_runs

        self._context.require_admin()
        context = replace(self._context, actor="reconciler")
        threading.Thread(target=watch_runs, args=[context, stop], daemon=True).start()
        if audit_retention:
            pruning = [context, stop, audit_retention]
            threading.Thread(target=keep_pruning, args=pruning, daemon=True).start()
        watch(context, stop)

    def close(self) -> None:
        """Targets and submitted runs go on running."""
        self._context.fleet.close()
        self._context.database.close()

    def __enter__(self) -> Service:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
