"""One run of a step, and what steps remember between runs."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nvmeopf.errors import NodeError
from nvmeopf.system.files import write_whole
from nvmeopf.system.installed import CURRENT_BUILD

PREFIX = CURRENT_BUILD.parent
RECORDS = PREFIX / "records"


@dataclass
class StepRun:
    is_check: bool = False
    changes: list[str] = field(default_factory=list)
    # For the user, after the run.
    notes: list[str] = field(default_factory=list)

    def will(self, change: str) -> bool:
        """Report a change. True if it is to be made."""
        self.changes.append(change)
        return not self.is_check

    def remember(self, record: Path, values: dict[str, Any]) -> None:
        if values == recall(record) or not self.will(f"update {record}"):
            return
        if values:
            record.parent.mkdir(parents=True, exist_ok=True)
            write_whole(record, json.dumps({"version": 1, "values": values}, indent=2))
        else:
            record.unlink()


def recall(record: Path) -> dict[str, Any]:
    try:
        stored = json.loads(record.read_text())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise NodeError(f"{record} is damaged: {error}") from error
    if stored["version"] != 1:
        raise NodeError(f"{record} was written by a later nvmeopf")
    return dict(stored["values"])


def text_of(path: Path) -> str:
    """Empty if it cannot be read."""
    with suppress(OSError):
        return " ".join(path.read_text(errors="replace").split())
    return ""
