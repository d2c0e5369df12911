"""A temporary folder that has the same path on several nodes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CommonFolder:
    path: Path
    # False if another node has made it, on a filesystem that the two share.
    is_own: bool

    def is_ours(self) -> bool:
        return self.is_own

    def take_reports(self) -> list[str]:
        """Read the reports that ranks have left, and remove them."""
        files = sorted((self.path / "reports").glob("*.json")) if self.is_own else []
        texts = [file.read_text(errors="replace") for file in files]
        for file in files:
            file.unlink()
        return texts


@contextmanager
def common_folder(path: Path, secret: str) -> Iterator[CommonFolder]:
    """Any user can write in its reports/, since MPI ranks may run as another user."""
    try:
        path.mkdir()
    except FileExistsError:
        # What is in it gets loaded into programs, so it must not be a stranger's.
        if not (path / secret).exists():
            raise
        yield CommonFolder(path, is_own=False)
        return
    try:
        path.chmod(0o711)
        (path / secret).touch()
        (path / "reports").mkdir()
        (path / "reports").chmod(0o1733)
        yield CommonFolder(path, is_own=True)
    finally:
        shutil.rmtree(path, ignore_errors=True)
