"""Writing a file so that it is never seen in part, and reading one that has a version."""

import json
import os
from pathlib import Path
from typing import Any

from nvmeopf.errors import NvmeopfError


def write_whole(path: Path, text: str | bytes) -> None:
    """Replace `path` so that a crash leaves the old contents or the new."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(text if isinstance(text, bytes) else text.encode(errors="replace"))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read_versioned(path: Path, latest: int, refusal: type[NvmeopfError]) -> dict[str, Any]:
    """Read a JSON object whose `version` is at most `latest`. Raises `refusal` for a later one,
    and ValueError if the file has no such object.
    """
    stored = json.loads(path.read_bytes())
    if not isinstance(stored, dict) or not isinstance(stored.get("version"), int):
        raise ValueError(f"{path} has no version")
    if stored["version"] > latest:
        raise refusal(f"{path} was written by a later version of nvmeopf")
    return stored
