"""Where nvmeopf finds what it ships and keeps what it builds."""

from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent


def shipped(folder: str) -> Path:
    """A top-level folder of the repository: inside the package if installed, else beside it."""
    installed = _PACKAGE / "shipped" / folder
    return installed if installed.is_dir() else _PACKAGE.parent / folder


def cache_dir() -> Path:
    return platformdirs.user_cache_path("nvmeopf").absolute()
