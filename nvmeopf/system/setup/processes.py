"""The processes that run from a deployment's files, which must not be removed under them."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from nvmeopf.errors import NodeError
from nvmeopf.system import supervisor
from nvmeopf.system.commands import text_if_any
from nvmeopf.system.detached import Detached
from nvmeopf.system.installed import STATE
from nvmeopf.system.setup.records import PREFIX, TaskReport


def _describe(process: Path) -> dict[str, Any]:
    with suppress(OSError):
        if (folder := (process / "cwd").readlink()).parent.name == "targets":
            return {"title": f"the target {folder.name}", "target": folder.name}
        return {"title": f"{(process / 'exe').readlink().name} (pid {process.name})"}
    return {"title": f"pid {process.name}"}


def processes_using(folder: Path) -> list[dict[str, Any]]:
    """Those that have mapped a file under `folder`. `uses` names its subfolders that they map."""
    inside = re.compile(rf" {re.escape(str(folder.resolve()))}/([^/ \n]+)/")
    return [
        {"pid": int(process.name), "uses": sorted(set(names)), **_describe(process)}
        for process in Path("/proc").glob("[0-9]*")
        if folder.exists() and (names := inside.findall(text_if_any(process / "maps")))
    ]


def stop_targets(report: TaskReport, *, force: bool) -> None:
    """Stop and disable every target. One that is running is refused without `force`."""
    folders = sorted(filter(Path.is_dir, (STATE / "targets").glob("*")))
    running = {pid: folder for folder in folders if (pid := Detached(folder).pid)}
    if running and not force:
        names = ", ".join(f"the target {folder.name}" for folder in running.values())
        raise NodeError(
            f"still running: {names}. Run nvmeopf down first, or add "
            "--stop-targets (nvmeopf_stop_targets=true)"
        )
    users = processes_using(PREFIX / "builds")
    if others := sorted(each["title"] for each in users if each["pid"] not in running):
        raise NodeError(f"still running: {', '.join(others)}. Wait for that to end, or end it")
    for folder in folders:
        if folder in running.values():
            report.change(f"stop the target {folder.name}")
        # One that is not running may be about to be restarted, or be enabled for the next boot.
        if not report.check_mode:
            supervisor.stop(folder)
