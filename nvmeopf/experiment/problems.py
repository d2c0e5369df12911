"""Says what is wrong with a value in a user's words rather than pydantic's."""

import difflib
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from nvmeopf.experiment.document import KeyPath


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


def first_problem(model: type[BaseModel], error: ValidationError) -> tuple[KeyPath, str]:
    """The key at fault and what is wrong. A misspelt key explains a missing one, so it wins."""
    problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    where = tuple(str(part) for part in problem["loc"])
    match problem["type"]:
        case "extra_forbidden":
            return where, unknown_key(where[-1], _keys_at(model, where[:-1]))
        case "missing":
            return where, "this key is required"
        case "value_error":
            return where, str(problem["ctx"]["error"])
        case "too_short":
            return where, "must not be empty"
        case "model_type" | "dict_type":
            return where, f"must be a mapping of keys to values, not {problem['input']!r}"
    message = problem["msg"].replace("Input should", "must").partition(", unable")[0]
    return where, f"{message}, not {problem['input']!r}"
