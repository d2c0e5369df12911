"""Where nvmeopf finds what it ships and keeps its builds and its state."""

import os
from pathlib import Path

import platformdirs

from nvmeopf.errors import InputError

_PACKAGE = Path(__file__).resolve().parent


def shipped(folder: str) -> Path:
    """A top-level folder of the repository: inside the package if installed, else beside it."""
    installed = _PACKAGE / "shipped" / folder
    return installed if installed.is_dir() else _PACKAGE.parent / folder


def cache_dir() -> Path:
    return platformdirs.user_cache_path("nvmeopf").absolute()


def default_home() -> Path:
    return platformdirs.user_state_path("nvmeopf").absolute()


def expand_user(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise InputError(f"{text!r} starts at the home of a user who does not exist") from None


def home_dir() -> Path:
    return expand_user(os.environ.get("NVMEOPF_HOME") or str(default_home())).absolute()
