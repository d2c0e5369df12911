"""Says what is wrong with a value in a user's words rather than pydantic's."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from nvmeopf.document import KeyPath
from nvmeopf.errors import InputError

_Model = TypeVar("_Model", bound=BaseModel)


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
    close = difflib.get_close_matches(key.lower(), known, n=1)
    hint = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(known)}"
    return f"unknown key; {hint}"


def quote(value: object) -> str:
    """A user's value for a message: on one line, and not too long."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _describe(problem: Mapping[str, Any]) -> str:
    match problem["type"]:
        case "missing":
            return "this key is required"
        case "value_error":
            return str(problem["ctx"]["error"])
        case "too_short":
            return "must not be empty"
        case "too_long":
            return f"may have at most {problem['ctx']['max_length']} items"
        case "model_type" | "dict_type" | "model_attributes_type":
            return f"must be a mapping of keys to values, not {quote(problem['input'])}"
    message = problem["msg"].replace("Input should", "must").partition(", unable")[0]
    return f"{message}, not {quote(problem['input'])}"


def first_problem(
    model: type[BaseModel] | None, problems: Sequence[Mapping[str, Any]]
) -> tuple[KeyPath, str]:
    """The key at fault and what is wrong. A misspelt key explains a missing one, so it wins."""
    problem = min(problems, key=lambda item: item["type"] != "extra_forbidden")
    where = tuple(str(part) for part in problem["loc"] if part != "[key]")
    if problem["type"] != "extra_forbidden":
        return where, _describe(problem)
    return where, unknown_key(where[-1], _keys_at(model, where[:-1])) if model else "unknown key"


def parse(model: type[_Model], data: object) -> _Model:
    """`data` as a `model`, or an InputError that names the field."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        where, problem = first_problem(model, error.errors())
        raise InputError(problem, ".".join(where) or None) from error
