"""A YAML file as plain data, with the line of every key."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scalarbool import ScalarBoolean

from nvmeopf.errors import InputError

KeyPath = tuple[str, ...]

_MAX_BYTES = 1 << 20
# Aliases let a short file stand for an enormous one.
_MAX_VALUES = 100_000
_MAX_DEPTH = 20
_STANDARD = "tag:yaml.org,2002:"
_TAGS = ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value")
# Text that is copied from a web page or a PDF has these, and they look like spaces.
_NO_BREAK_SPACES = str.maketrans("\u00a0\u2007\u202f", "   ")
_ADVICE = {
    "found character '\\t'": "use spaces, not tabs",
    "found character '`'": "leave out Markdown's ``` lines",
    "mapping values are not allowed": "check the indentation, and that each key above has a "
    "colon and a space after it",
}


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
        return InputError(f"{place}: {visible(key or '.'.join(where))}: {problem}")


def visible(text: str) -> str:
    """With an escape for each character that is not printable."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > _MAX_BYTES:
        raise InputError(f"{path}: the file may have at most 1 MiB")
    try:
        # YAML tells UTF-8, UTF-16 and UTF-32 apart as JSON does.
        return content.decode(json.detect_encoding(content)).translate(_NO_BREAK_SPACES)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not valid YAML: save it as UTF-8") from error


def _refusal(node: Node, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _walk(node: Node, depth: int = 0) -> Iterator[Node]:
    """Each value as often as aliases repeat it. Raises for what has no form as plain data."""
    if depth > _MAX_DEPTH:
        raise _refusal(node, "too large or too deeply nested")
    if str(node.tag).removeprefix(_STANDARD) not in _TAGS:
        raise _refusal(node, f"the tag {str(node.tag).replace(_STANDARD, '!!')} is not supported")
    yield node
    names = set()
    for child in () if isinstance(node, ScalarNode) else node.value:
        if isinstance(node, MappingNode):
            key, child = child
            if not isinstance(key, ScalarNode):
                raise _refusal(key, "a key must be a name, and not a list or a mapping")
            if key.value in names:
                raise _refusal(key, f'found duplicate key "{visible(key.value[:80])}"')
            names.add(key.value)
            next(_walk(key))
        yield from _walk(child, depth + 1)


def _load(text: str) -> Any:
    # YAML 1.2, in which 1:4 is text and not a number in base 60.
    yaml = YAML()
    if (root := yaml.compose(text)) is None:
        return None
    for count, node in enumerate(_walk(root)):
        if count > _MAX_VALUES:
            raise _refusal(node, "too large or too deeply nested")
    return yaml.constructor.construct_document(root)


def _parse(path: Path) -> Any:
    text = _read(path)
    try:
        return _load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = [each for start, each in _ADVICE.items() if str(error.problem).startswith(start)]
        problem = "; ".join([str(error.problem), *advice])
        raise InputError(f"{path}{line}: not valid YAML: {problem}") from error
    except ReaderError as error:
        number = text.count("\n", 0, error.position) + 1
        problem = f"it has the control character U+{error.character:04X}"
        raise InputError(f"{path}, line {number}: not valid YAML: {problem}") from error
    except RecursionError as error:
        raise InputError(f"{path}: too deeply nested") from error
    # The others are for a value that is not what its tag says, or a version that there is not.
    except (YAMLError, ValueError, LookupError, TypeError, AssertionError) as error:
        raise InputError(f"{path}: not valid YAML: {error}") from error


def _text(value: Any) -> str:
    """JSON writes an emoji as two escapes, which the YAML reader leaves apart."""
    return str(value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _plain(value: Any, where: KeyPath, document: Document) -> Any:
    if isinstance(value, CommentedMap | CommentedSeq):
        own = value.lc.data or {}
        children = {}
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            position, name = own.get(key) or [value.lc.line], _text(key)
            document.lines[(*where, name)] = position[0] + 1
            children[name] = _plain(child, (*where, name), document)
        return children if isinstance(value, dict) else list(children.values())
    if value is None or isinstance(value, bool | ScalarBoolean):
        return None if value is None else bool(value)
    return next((kind(value) for kind in (int, float) if isinstance(value, kind)), _text(value))


def read_document(path: Path, what: str, required: str) -> Document:
    """Read `what`, such as "a cluster", which has at least the key `required`."""
    parsed = _parse(path)
    if not isinstance(parsed, CommentedMap):
        raise InputError(f"{path}: {what} is a mapping with at least the key {required}")
    document = Document(path)
    document.data = _plain(parsed, (), document)
    return document
