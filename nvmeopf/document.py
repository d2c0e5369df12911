"""A YAML file as plain data, with the line of every key."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from nvmeopf.errors import InputError

KeyPath = tuple[str, ...]

_MAX_BYTES = 1 << 20
# Aliases let a short file stand for an enormous one.
_MAX_VALUES = 100_000


@dataclass
class Document:
    path: Path
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def error(self, where: KeyPath, problem: str, key: str | None = None) -> InputError:
        """An error at the line of `where`, or of its nearest parent. It names `key` or `where`."""
        found = (self.lines.get(where[:length]) for length in range(len(where), 0, -1))
        line = next(filter(None, found), None)
        place = f"{self.path}, line {line}" if line else str(self.path)
        return InputError(f"{place}: {key or '.'.join(where)}: {problem}")


def _parse(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise InputError(f"{path}: the file may have at most 1 MiB")
        # YAML 1.2, in which 1:4 is text and not a number in base 60.
        return YAML().load(content)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}") from error
    except (YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML in UTF-8: {error}") from error


def _plain(value: Any, where: KeyPath, document: Document) -> Any:
    if len(document.lines) > _MAX_VALUES or len(where) > 20:
        raise document.error(where[:1], "too large or too deeply nested")
    if isinstance(value, CommentedMap | CommentedSeq):
        own = value.lc.data or {}
        children = {}
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            position = own.get(key) or [value.lc.line]
            document.lines[(*where, str(key))] = position[0] + 1
            children[str(key)] = _plain(child, (*where, str(key)), document)
        return children if isinstance(value, dict) else list(children.values())
    if value is None or isinstance(value, bool | ScalarBoolean):
        return None if value is None else bool(value)
    return next((kind(value) for kind in (int, float) if isinstance(value, kind)), str(value))


def read_document(path: Path, what: str, required: str) -> Document:
    """Read `what`, such as "a cluster", which has at least the key `required`."""
    parsed = _parse(path)
    if not isinstance(parsed, CommentedMap):
        raise InputError(f"{path}: {what} is a mapping with at least the key {required}")
    document = Document(path)
    document.data = _plain(parsed, (), document)
    return document
