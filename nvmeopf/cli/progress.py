"""Progress bars for copies. They are on standard error, and only at a terminal."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from rich import progress

from nvmeopf.cli.output import notify, plain_console
from nvmeopf.errors import NvmeopfError
from nvmeopf.schema.tenants import Tenant

_POLL_SECONDS = 0.5


def _bars() -> progress.Progress:
    console = plain_console(stderr=True)
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )


def counted(chunks: Iterable[bytes], title: str, size: int | None) -> Iterator[bytes]:
    with _bars() as bars:
        task = bars.add_task(title, total=size)
        for chunk in chunks:
            yield chunk
            bars.advance(task, len(chunk))


@contextmanager
def watching(look: Callable[[], Iterable[Tenant]], *, force: bool = False) -> Iterator[None]:
    """While the block waits, show these tenants' copies, and say when a move needs hosts gone."""
    stop, tasks, told = threading.Event(), dict[str, progress.TaskID](), set[str]()

    def update(bars: progress.Progress, tenant: Tenant) -> None:
        if not (copy := tenant.copying):
            return
        if (title := f"{copy.action.title()} of {tenant.name}") not in tasks:
            tasks[title] = bars.add_task(title)
        bars.update(tasks[title], completed=copy.copied_bytes, total=copy.size_bytes)
        if copy.waits_for_hosts and not force and tenant.name not in told:
            told.add(tenant.name)
            notify(
                f"{tenant.name}'s data is copied, and is kept up to date. "
                "Disconnect its hosts now: the move ends once they have gone."
            )

    def poll(bars: progress.Progress) -> None:
        while not stop.wait(_POLL_SECONDS):
            with suppress(NvmeopfError):
                for tenant in look():
                    update(bars, tenant)

    with _bars() as bars:
        (thread := threading.Thread(target=poll, args=[bars], daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join(_POLL_SECONDS)
