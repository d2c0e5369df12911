"""Writing a file so that it is never seen in part."""

import os
from pathlib import Path


def write_whole(path: Path, text: str | bytes) -> None:
    """Replace `path` so that a crash leaves the old contents or the new."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(text if isinstance(text, bytes) else text.encode(errors="replace"))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
