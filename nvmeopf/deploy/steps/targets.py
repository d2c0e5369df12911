"""Running targets stand in the way of an undo."""

from nvmeopf.deploy.steps.job import StepRun
from nvmeopf.deploy.steps.versions import BUILDS, describe, users
from nvmeopf.errors import NodeError
from nvmeopf.system import supervisor
from nvmeopf.system.detached import Detached
from nvmeopf.system.installed import STATE


def stop_targets(job: StepRun, may_stop: bool) -> None:
    folders = sorted(filter(lambda each: each.is_dir(), (STATE / "targets").glob("*")))
    running = {pid: folder for folder in folders if (pid := Detached(folder).pid)}
    if running and not may_stop:
        raise NodeError(
            f"still running: {describe(list(running))}. Run nvmeopf down first, or add "
            "--stop-targets (nvmeopf_stop_targets=true)"
        )
    if others := [pid for pid in users(BUILDS) if pid not in running]:
        raise NodeError(f"still running: {describe(others)}. Wait for that to end, or end it")
    for folder in folders:
        if folder in running.values():
            job.will(f"stop the target {folder.name}")
        # One that is not running may be about to be restarted, or be enabled for the next boot.
        if not job.is_check:
            supervisor.stop(folder)
