"""Finds an experiment's file."""

from pathlib import Path

from nvmeopf.errors import InputError
from nvmeopf.paths import shipped


def shipped_experiments() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("experiments").glob("*.yaml"))}


def find_experiment(name: str) -> Path:
    """The file `name`, or else the shipped experiment of that name."""
    path, known = Path(name), shipped_experiments()
    if name in known and not path.is_file():
        return known[name]
    if not path.exists():
        raise InputError(f"{name} is neither a file nor a shipped experiment ({', '.join(known)})")
    return path
