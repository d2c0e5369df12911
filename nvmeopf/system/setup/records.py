"""What a deployment remembers on a node, so that boot can repeat it and an undo can reverse it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nvmeopf.errors import NodeError
from nvmeopf.system.files import write_whole
from nvmeopf.system.installed import CURRENT_BUILD

PREFIX = CURRENT_BUILD.parent
RECORDS = PREFIX / "records"
# These describe the running kernel, and go with it.
RUNTIME_RECORDS = Path("/run/nvmeopf")


def read_record(record: Path) -> dict[str, Any]:
    try:
        stored = json.loads(record.read_text())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise NodeError(f"{record} is damaged: {error}") from error
    if stored["version"] != 1:
        raise NodeError(f"{record} was written by a later nvmeopf")
    return dict(stored["values"])


@dataclass
class TaskReport:
    """What one task has changed, or in Ansible's check mode would change."""

    check_mode: bool = False
    changes: list[str] = field(default_factory=list)
    # The user sees these after the run.
    notes: list[str] = field(default_factory=list)
    # What the task returns to the playbook.
    results: dict[str, Any] = field(default_factory=dict)

    def change(self, description: str) -> bool:
        """Report a change, and return whether the caller should make it."""
        self.changes.append(description)
        return not self.check_mode

    def write_record(self, record: Path, values: dict[str, Any]) -> None:
        """A record with no values is removed."""
        if values == read_record(record) or not self.change(f"update {record}"):
            return
        if values:
            record.parent.mkdir(parents=True, exist_ok=True)
            write_whole(record, json.dumps({"version": 1, "values": values}, indent=2))
        else:
            record.unlink()
