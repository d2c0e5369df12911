"""Says what is wrong with a value in a user's words rather than pydantic's."""

import copy
import difflib
import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError

from nvmeopf.document import KeyPath
from nvmeopf.errors import InputError

_Model = TypeVar("_Model", bound=BaseModel)

# By the error with which a strict field refuses text, what reads the text.
_READERS: dict[str, TypeAdapter[Any]] = {
    "int_type": TypeAdapter(int),
    "float_type": TypeAdapter(float),
    "bool_type": TypeAdapter(bool),
}


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _keys_at(model: type[BaseModel], where: KeyPath) -> list[str]:
    for key in where:
        if key in model.model_fields:
            model = _model_in(model.model_fields[key].annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def unknown_key(key: str, known: list[str]) -> str:
    if ":" in key and key.partition(":")[0] in known:
        return "unknown key; put a space after the colon"
    close = difflib.get_close_matches(key.lower(), known, n=1)
    hint = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(known)}"
    return f"unknown key; {hint}"


def quote(value: object) -> str:
    """A user's value for a message: on one line, and not too long."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _describe(problem: Mapping[str, Any]) -> str:
    given = "empty" if problem["input"] is None else quote(problem["input"])
    match problem["type"]:
        case "missing":
            return "this key is required"
        case "value_error":
            return str(problem["ctx"]["error"])
        case "too_short":
            return "must not be empty"
        case "too_long":
            return f"may have at most {problem['ctx']['max_length']} items"
        case "string_type" if isinstance(problem["input"], int | float):
            return f"must be text, not {given}; put it in quotes"
        case "list_type":
            return f"must be a list, as in [a, b], not {given}"
        case "model_type" | "dict_type" | "model_attributes_type":
            return f"must be a mapping of keys to values, not {given}"
    message = problem["msg"].replace("Input should", "must").partition(", unable")[0]
    return f"{message}, not {given}"


def first_problem(
    model: type[BaseModel] | None, problems: Sequence[Mapping[str, Any]]
) -> tuple[KeyPath, str]:
    """The key at fault and what is wrong. A misspelt key explains a missing one, so it wins."""
    problem = min(problems, key=lambda item: item["type"] != "extra_forbidden")
    where = tuple(str(part) for part in problem["loc"] if part != "[key]")
    if problem["type"] != "extra_forbidden":
        return where, _describe(problem)
    return where, unknown_key(where[-1], _keys_at(model, where[:-1])) if model else "unknown key"


def with_text_read(model: type[BaseModel], data: Any) -> Any:
    """`data` with numbers and flags where `model` wants them and a file has them as text.

    People and templates write `port: "4420"`, and YAML 1.1 had `scratch: yes`.
    """
    try:
        model.model_validate(data)
    except ValidationError as error:
        data = copy.deepcopy(data)
        for problem in error.errors():
            if isinstance(text := problem["input"], str) and problem["type"] in _READERS:
                with suppress(ValidationError, LookupError, TypeError):
                    *parents, last = problem["loc"]
                    parent = reduce(operator.getitem, parents, data)
                    parent[last] = _READERS[problem["type"]].validate_python(text)
    return data


def parse(model: type[_Model], data: object) -> _Model:
    """`data` as a `model`, or an InputError that names the field."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        where, problem = first_problem(model, error.errors())
        raise InputError(problem, ".".join(where) or None) from error
