"""Where nvmeopf finds what it ships and keeps its builds and its state."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent


def shipped(folder: str) -> Path:
    """A top-level folder of the repository: inside the package if installed, else beside it."""
    installed = _PACKAGE / "shipped" / folder
    return installed if installed.is_dir() else _PACKAGE.parent / folder


def cache_dir() -> Path:
    return platformdirs.user_cache_path("nvmeopf").absolute()


def default_home() -> Path:
    return platformdirs.user_state_path("nvmeopf").absolute()


def home_dir() -> Path:
    return Path(os.environ.get("NVMEOPF_HOME") or default_home()).expanduser().absolute()
