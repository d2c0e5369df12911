"""Runs a command with its files under one folder on a tenant's volume."""

import os
import secrets
import shutil
import signal
import stat
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nvmeopf.errors import BuildError, InputError, NvmeopfError, TargetError
from nvmeopf.files import mpi
from nvmeopf.files.daemon import MountDaemon, mount_program
from nvmeopf.files.settings import Tuning, environment, other_preloads
from nvmeopf.files.staging import ExecResult, stage
from nvmeopf.files.volume import VolumeFiles
from nvmeopf.nodes.fleet import Fleet
from nvmeopf.schema.cluster import check_destination
from nvmeopf.schema.tenants import Connect, Tenant

DEFAULT_FOLDER = Path("/opf")


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _is_temporary(folder: Path) -> bool:
    """Whether another job has made it to mount on. See datapath/host/mount/folder.c."""
    try:
        status = folder.lstat()
    except FileNotFoundError:
        return True
    mode = status.st_mode & ~(stat.S_ISGID | stat.S_IWUSR)
    return (mode, status.st_uid) == (stat.S_IFDIR | 0o1500, os.geteuid())


def check_folder(at: Path, *, may_be_temporary: bool = False) -> Path:
    folder = _normal(at)
    if os.path.lexists(folder) and not (may_be_temporary and _is_temporary(folder)):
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
        "LD_PRELOAD": " ".join([*other_preloads(), str(library)]),
        "OPF_FILES_AT": str(at),
        "OPF_FILES_REPORT": str(reports),
        "OPF_FILES_JOB": "",
        "OPF_FILES_MOUNT": "",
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


def _check(command: Sequence[str], folder: Path, hosts: Sequence[str]) -> None:
    if not command:
        raise InputError("name a command")
    if isinstance(command, str):
        raise InputError('a command is a list of words, such as ["sh", "-c", "ls /opf"]')
    is_on_volume = "/" in command[0] and folder in _normal(Path(command[0])).parents
    if not is_on_volume and not shutil.which(command[0]):
        raise InputError(f"there is no program {command[0]}")
    for host in hosts:
        check_destination(host, "hosts")


def _start_mount(
    variables: dict[str, str], notify: Callable[[str], None]
) -> tuple[Path, MountDaemon] | None:
    """opf-mount, and the job's mount on this machine. If there can be none, it says why."""
    try:
        program = mount_program(notify)
    except BuildError as error:
        refusal = str(error)
    else:
        daemon = MountDaemon(program, "--job", variables)
        if not daemon.refusal:
            return program, daemon
        daemon.end()
        refusal = daemon.refusal
    notify(f"nvmeopf: no mount ({refusal}), so only the preloaded library serves files")
    return None


def _run(command: Sequence[str], variables: dict[str, str], mounter: Path | None) -> int:
    """With `mounter`, which is opf-mount, the command runs where the job's mount is."""
    words, env = mpi.exporting(command, variables), os.environ | variables
    if mounter and not mpi.avoids_namespace(command[0]):
        words = [str(mounter), "--enter", env.pop("LD_PRELOAD"), words[0], *words]
    try:
        process = subprocess.Popen(words, env=env)
    except OSError as error:
        raise InputError(f"cannot run {words[0]}: {error.strerror}") from error
    with process, _passing_signals(process):
        return process.wait()


def _recorded_failure(files: VolumeFiles, job: int, has_failed: bool) -> str | None:
    """Only a job that seems to have succeeded is worth waiting for a target that is away."""
    try:
        try:
            return files.failure_of(job, waits=False)
        except TargetError:
            if has_failed:
                return None
        files.notify("nvmeopf: waiting for the volume's target, to see whether every write arrived")
        return files.failure_of(job, waits=True)
    except NvmeopfError as error:
        return f"cannot tell whether every write arrived: {error}"


def execute(
    tenant: Tenant | str,
    command: Sequence[str],
    *,
    at: Path | str = DEFAULT_FOLDER,
    tuning: Tuning | None = None,
    mpicc: str | None = None,
    hosts: Sequence[str] = (),
    mount: bool = True,
    notify: Callable[[str], None] = lambda _: None,
) -> ExecResult:
    """Run `command` with the tenant's files in the folder `at`, which only it sees.

    `hosts` are those with ranks that do not share this machine's cache folder. They get the library
    and opf-mount over SSH for as long as the command runs, and their ranks are in the result.
    Without `mount`, or without FUSE, the preloaded library alone serves the files.
    """
    folder = check_folder(Path(at), may_be_temporary=mount)
    _check(command, folder, hosts)
    files, job = VolumeFiles.of(tenant, notify), secrets.randbelow(2**64 - 1) + 1
    library = mpi.library(command[0], mpicc, notify)
    files.prepare()
    with Fleet() as fleet, stage([fleet.node(host, host) for host in hosts]) as staged:
        library = staged.share(library) if hosts else library
        variables = preloading(library, files.volume, tuning or Tuning(), folder, staged.reports)
        variables |= {"OPF_FILES_JOB": str(job), **files.share_keys(staged)}
        program, daemon = (mount and _start_mount(variables, notify)) or (None, None)
        try:
            if program:
                variables["OPF_FILES_MOUNT"] = str(staged.share(program) if hosts else program)
            else:
                check_folder(folder)
            status = _run(command, variables, program)
        finally:
            death = daemon.end() if daemon else None
        reports = [report for _, report in staged.take_reports()]
        has_failed = bool(status) or any(each.failed_writes for each in reports)
        return ExecResult.of(status, reports, death or _recorded_failure(files, job, has_failed))
