"""Gives a running target the marks that the store has for it."""

from nvmeopf.errors import RpcError
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.marks import Marks
from nvmeopf.spdk import rpc

GET_MARKS: rpc.Call = ("opf_get_marks", {})

_METHOD_NOT_FOUND = -32601


def _is_too_old(answer: object) -> bool:
    return isinstance(answer, RpcError) and answer.code == _METHOD_NOT_FOUND


def marks_problem(target: StoredTarget, answer: object) -> str | None:
    """Why a target that gave this answer to GET_MARKS cannot have its marks."""
    if not _is_too_old(answer) or target.row.marks in (None, Marks()):
        return None
    restart = f"nvmeopf target restart {target.name}"
    return f"it runs an older data path, which cannot mark connections. Run {restart}"


def every_mark(target: StoredTarget) -> list[rpc.Call]:
    marks = (target.row.marks or Marks()).model_dump()
    return [("opf_set_mark", {"class": name, **mark}) for name, mark in marks.items()]


def calls_to_mark(target: StoredTarget) -> list[rpc.Call]:
    """There are none for a target that is too old. It serves its tenants unmarked."""
    (present,) = rpc.call_all(target.daemon.endpoint, [GET_MARKS], timeout=10)
    if _is_too_old(present):
        return []
    if isinstance(present, RpcError):
        raise present
    there = [{"class": name, **mark} for name, mark in present.items()]
    return [call for call in every_mark(target) if call[1] not in there]


def restore_marks(target: StoredTarget) -> None:
    for call in calls_to_mark(target):
        rpc.call(target.daemon.endpoint, *call)
