"""Runs one step for Ansible, or at boot those whose effect a reboot ends."""

import json
import sys
from collections.abc import Callable
from typing import Any

from nvmeopf.deploy.steps import binding, hugepages, network, survey, targets, versions
from nvmeopf.deploy.steps.job import StepRun, recall
from nvmeopf.errors import NvmeopfError

_STEPS: dict[str, Callable[..., dict[str, Any] | None]] = {
    "survey": survey.survey,
    "use_build": versions.use_build,
    "use_venv": versions.use_venv,
    "bind_drives": binding.bind_drives,
    "reserve_hugepages": hugepages.reserve_hugepages,
    "tune_sysctls": network.tune_sysctls,
    "tune_link": network.tune_link,
    "stop_targets": targets.stop_targets,
}


def answer(request: str) -> None:
    """Print a task's result, on the last line."""
    asked = json.loads(request)
    job = StepRun(asked["is_check"])
    try:
        result = _STEPS[asked["step"]](job, **asked["arguments"]) or {}
    except (NvmeopfError, OSError) as error:
        result = {"failed": True, "msg": str(error)}
    print("\n" + json.dumps({"changes": job.changes, "notes": job.notes, **result}))


def _hugepages_again(job: StepRun) -> None:
    if wanted := recall(hugepages.WANTED):
        hugepages.reserve_hugepages(job, wanted["needs"])


def _link_again(job: StepRun) -> None:
    if (wanted := recall(network.LINK)).get("settings"):
        network.tune_link(job, wanted["address"], wanted["settings"])


def boot() -> None:
    job, problems = StepRun(), []
    for step in (_hugepages_again, binding.bind_at_boot, _link_again):
        try:
            step(job)
        except (NvmeopfError, OSError) as error:
            problems.append(str(error))
    for line in job.changes + job.notes:
        print(line)
    sys.exit("\n".join(problems) or 0)
