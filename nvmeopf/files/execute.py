"""Runs a command with its files under one folder on a tenant's volume."""

import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nvmeopf.errors import InputError
from nvmeopf.files import mpi
from nvmeopf.files.settings import Tuning, environment
from nvmeopf.files.staging import ExecResult, ProcessReport, Tally, stage
from nvmeopf.files.volume import VolumeFiles
from nvmeopf.nodes.fleet import Fleet
from nvmeopf.schema.cluster import check_destination
from nvmeopf.schema.tenants import Connect, Tenant

DEFAULT_FOLDER = Path("/opf")


def check_folder(at: Path) -> Path:
    folder = Path(os.path.normpath(at.absolute()))
    if os.path.lexists(folder):
        problem = "exists. Name a folder that does not, so that no file can land there unnoticed"
        raise InputError(f"{folder} {problem}", "at")
    if not folder.parent.is_dir():
        raise InputError(f"there is no folder {folder.parent}", "at")
    return folder


def preloading(
    library: Path, volume: Connect, tuning: Tuning, at: Path, reports: Path
) -> dict[str, str]:
    """The environment variables that every rank needs to use the library."""
    if set(str(library)) & set(" :"):
        raise InputError(f"LD_PRELOAD cannot name {library}; set XDG_CACHE_HOME to a plain path")
    return environment(volume, tuning) | {
        "LD_PRELOAD": " ".join(filter(None, [os.environ.get("LD_PRELOAD"), str(library)])),
        "OPF_FILES_AT": str(at),
        "OPF_FILES_REPORT": str(reports),
    }


@contextmanager
def _passing_signals(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Pass signals on, except a terminal's SIGINT: mpirun takes a second one badly."""

    def pass_on(number: int, _frame: object) -> None:
        if number != signal.SIGINT or not any(map(os.isatty, (0, 1, 2))):
            process.send_signal(number)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                restore.callback(signal.signal, number, signal.signal(number, pass_on))
        yield


def _result(status: int, processes: list[ProcessReport]) -> ExecResult:
    lost = sorted((each for each in processes if each.failed_writes), key=lambda p: not p.errors)
    return ExecResult(
        status=128 - status if status < 0 else status or int(bool(lost)),
        problem=f"a write failed: {lost[0].first_error or 'in another rank'}" if lost else None,
        processes=processes,
        latency=Tally.merge(each.latency for each in processes),
        throughput=Tally.merge(each.throughput for each in processes),
    )


def _check(command: Sequence[str], hosts: Sequence[str]) -> None:
    if not command or not shutil.which(command[0]):
        raise InputError(f"there is no program {command[0]}" if command else "name a command")
    for host in hosts:
        check_destination(host, "hosts")


def execute(
    tenant: Tenant,
    command: Sequence[str],
    *,
    at: Path = DEFAULT_FOLDER,
    tuning: Tuning | None = None,
    mpicc: str | None = None,
    hosts: Sequence[str] = (),
    notify: Callable[[str], None] = lambda _: None,
) -> ExecResult:
    """`hosts` are those with ranks that do not share this machine's cache folder. They get the
    library over SSH for as long as the command runs, and their ranks are in the result.
    """
    _check(command, hosts)
    folder, files = check_folder(at), VolumeFiles.of(tenant, notify)
    library = mpi.library(command[0], mpicc, notify)
    files.prepare()
    with Fleet() as fleet, stage([fleet.node(host, host) for host in hosts]) as staged:
        library = staged.share(library) if hosts else library
        variables = preloading(library, files.volume, tuning or Tuning(), folder, staged.reports)
        process = subprocess.Popen(mpi.exporting(command, variables), env=os.environ | variables)
        with process, _passing_signals(process):
            status = process.wait()
        return _result(status, [report for _, report in staged.take_reports()])
