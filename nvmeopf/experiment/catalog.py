"""Finds an experiment, and the cluster that it is to run on."""

import json
import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from nvmeopf.cluster.file import check_cluster, read_cluster
from nvmeopf.document import Document, read_document
from nvmeopf.errors import InputError
from nvmeopf.paths import shipped
from nvmeopf.schema.cluster import ClusterSpec

# A file, the name of a shipped one, or what a file would hold.
Experiment = str | os.PathLike[str] | Mapping[str, Any]
# A cluster or its file; True for the home's stored one; and None or False for this machine alone.
Where = ClusterSpec | str | os.PathLike[str] | bool | None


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


def _stored_cluster(home: Path) -> ClusterSpec:
    # SQLAlchemy is slow to import, and most runs have no stored cluster.
    from nvmeopf.cluster.layout import stored_spec
    from nvmeopf.store.context import Context
    from nvmeopf.store.database import Database

    home = Path(os.path.normpath(home.absolute()))
    with closing(Database(home)) as database:
        return stored_spec(Context(home, database, notify=lambda _: None, actor="experiment"))


def cluster_of(where: Where, home: Path) -> ClusterSpec | None:
    if where is None or where is False:
        return None
    if where is True:
        cluster = _stored_cluster(home)
    else:
        cluster = where if isinstance(where, ClusterSpec) else read_cluster(Path(where)).spec
    if not cluster.targets:
        raise InputError("it has no target. To store one: nvmeopf up CLUSTER.yaml", "cluster")
    check_cluster(cluster)
    return cluster
