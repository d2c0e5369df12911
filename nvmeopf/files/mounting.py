"""Mounts a tenant's volume on a folder, for all of the user's programs."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nvmeopf.errors import InputError, TargetError
from nvmeopf.files.daemon import MountDaemon, mount_program
from nvmeopf.files.settings import Tuning, environment
from nvmeopf.files.staging import ExecResult, Stage, stage
from nvmeopf.files.volume import VolumeFiles
from nvmeopf.schema.tenants import Tenant


class Mount:
    """A mounted volume. Get one from `mount()`."""

    def __init__(self, folder: Path, daemon: MountDaemon, staged: Stage) -> None:
        self.folder = folder
        self.result: ExecResult | None = None
        self._daemon, self._staged = daemon, staged

    def wait(self) -> None:
        """Return once something else has unmounted it, such as `fusermount3 -u`."""
        self._daemon.wait()

    def unmount(self) -> ExecResult:
        """A program that still has a file open gets errors from now on."""
        if not self.result:
            if os.path.ismount(self.folder):
                # This writes out what programs have changed in mapped files.
                subprocess.run(["sync", "--file-system", self.folder], capture_output=True)
            problem = self._daemon.end()
            if problem:
                subprocess.run(["fusermount3", "-uz", "--", self.folder], capture_output=True)
            reports = [report for _, report in self._staged.take_reports()]
            self.result = ExecResult.of(0, reports, problem)
        return self.result


def _check_folder(given: Path) -> Path:
    try:
        folder = given.resolve(strict=True)
        has_entries = any(folder.iterdir())
    except (OSError, RuntimeError) as error:
        problem = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"cannot mount on {given}: {problem}") from error
    if os.path.ismount(folder):
        raise InputError(f"something is mounted on {folder} already")
    if has_entries:
        raise InputError(f"{folder} is not empty, and a mount would hide its files")
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot mount on {folder}, since you may not write to it")
    return folder


@contextmanager
def mount(
    tenant: Tenant | str,
    folder: Path | str,
    *,
    tuning: Tuning | None = None,
    notify: Callable[[str], None] = lambda _: None,
) -> Iterator[Mount]:
    """Have the tenant's files in an empty `folder` for as long as the `with` block runs.

    If a write has failed, the block's end raises TargetError, unless `unmount()` was called before.
    """
    path, files = _check_folder(Path(folder)), VolumeFiles.of(tenant, notify)
    program = mount_program(notify)
    files.prepare()
    with stage([]) as staged:
        variables = environment(files.volume, tuning or Tuning()) | {
            "OPF_FILES_AT": str(path),
            "OPF_FILES_REPORT": str(staged.reports),
            "OPF_FILES_JOB": "",
            **files.share_keys(staged),
        }
        daemon = MountDaemon(program, "--attached", variables)
        if daemon.refusal:
            daemon.end()
            raise TargetError(f"cannot mount on {path}: {daemon.refusal}")
        mounted = Mount(path, daemon, staged)
        try:
            yield mounted
        finally:
            is_known = mounted.result is not None
            problem = mounted.unmount().problem
        if problem and not is_known:
            raise TargetError(problem)
