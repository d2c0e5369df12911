"""Writes how each node fared to the file NVMEOPF_DEPLOY_SUMMARY, for `nvmeopf deploy`."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ansible.plugins.callback import CallbackBase

DOCUMENTATION = """
name: summary
type: aggregate
short_description: Each node's outcome as JSON
description: >-
  Unless NVMEOPF_DEPLOY_SUMMARY names a file, it only prints the notes. Those are the `notes` that
  a module returns, and the message of each debug task whose name starts with "Note".
"""


def _parts(result: Any) -> tuple[str, str, Any]:
    """The node, the task and its result. They have public names from 2.19 on."""
    prefix = "" if hasattr(result, "result") else "_"
    host, task, values = (getattr(result, prefix + name) for name in ("host", "task", "result"))
    return host.get_name(), task.name, values


def _reason(values: Any) -> str:
    values = next((each for each in values.get("results", ()) if each.get("failed")), values)
    # The modules raw and script run in a terminal, so their stderr has only this line of ssh's.
    errors = re.sub(r"(Shared c|C)onnection to \S+ closed\.\s*", "", values.get("stderr") or "")
    said = (errors or values.get("stdout") or "") if values.get("rc") else ""
    lines = (said.strip() or str(values.get("msg", ""))).splitlines()
    return " ".join(" ".join(lines[-8:]).split())


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "summary"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self) -> None:
        super().__init__()
        self._nodes: dict[str, dict[str, Any]] = {}

    def _node(self, name: str) -> dict[str, Any]:
        new = {"name": name, "state": "ok", "changes": [], "notes": [], "problem": None}
        return self._nodes.setdefault(name, new)

    def v2_runner_on_ok(self, result: Any) -> None:
        name, task, values = _parts(result)
        node = self._node(name)
        node["changes"] += [task] * bool(values.get("changed"))
        node["notes"] += values.get("notes", ())
        if task.startswith("Note "):
            shown = values.get("results", [values])
            node["notes"] += [each["msg"] for each in shown if "msg" in each]

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        name, task, values = _parts(result)
        if ignore_errors:
            self._node(name)["notes"].append(f"left out: {task}: {_reason(values)}")
        elif not self._node(name)["problem"]:
            self._node(name).update(state="failed", problem=f"{task}: {_reason(values)}")

    def v2_runner_on_unreachable(self, result: Any) -> None:
        name, _, values = _parts(result)
        self._node(name).update(state="unreachable", problem=_reason(values))

    def v2_playbook_on_stats(self, stats: Any) -> None:
        if path := os.environ.get("NVMEOPF_DEPLOY_SUMMARY"):
            Path(path).write_text(json.dumps({"nodes": list(self._nodes.values())}))
            return
        for node in self._nodes.values():
            for note in node["notes"]:
                self._display.display(f"Note: {node['name']}: {note}", stderr=True)
