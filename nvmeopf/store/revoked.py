"""The tokens that were revoked. They are kept beside the store, so that no backup revives one.

Each is an empty file that has the token's hash for its name.
"""

from collections.abc import Iterable
from pathlib import Path

from nvmeopf.store.faults import home_error, make_room
from nvmeopf.system.files import make_durable

_FOLDER = Path("revoked", "v1")


def is_revoked(home: Path, digest: str) -> bool:
    return (home / _FOLDER / digest).exists()


def note_revoked(home: Path, digests: Iterable[str]) -> None:
    """Call it before the tokens leave the store."""
    for digest in digests:
        make_room(home)
        try:
            (home / _FOLDER).mkdir(parents=True, exist_ok=True)
            (home / _FOLDER / digest).touch()
            make_durable(home / _FOLDER, home / _FOLDER.parent, home)
        except OSError as error:
            raise home_error(home, error) from error
