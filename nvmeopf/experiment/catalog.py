"""Finds an experiment."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nvmeopf.document import Document, read_document
from nvmeopf.errors import InputError
from nvmeopf.paths import shipped

# A file, the name of a shipped one, or what a file would hold.
Experiment = str | os.PathLike[str] | Mapping[str, Any]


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


def document_of(experiment: Experiment) -> Document:
    if not isinstance(experiment, Mapping):
        return read_document(find_experiment(os.fspath(experiment)), "an experiment", "tenants")
    try:
        data = json.loads(json.dumps(dict(experiment), default=os.fspath))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"an experiment holds only text, numbers, lists and dicts: {error}"
        ) from error
    return Document(Path("experiment"), data)
