"""Reading and writing small files."""

import os
from contextlib import suppress
from pathlib import Path


def read_or_empty(path: Path) -> str:
    """The stripped text, or "" if it cannot be read, as a file in /sys or /proc may go any time."""
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


def write_whole(path: Path, text: str | bytes) -> None:
    """Replace `path` so that a crash leaves the old contents or the new."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(text if isinstance(text, bytes) else text.encode(errors="replace"))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
