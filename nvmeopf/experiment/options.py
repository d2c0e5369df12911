"""An experiment's `options`: the settings of its tool."""

from typing import Annotated, Any, Literal

from pydantic import ValidationError

from nvmeopf.control.models import AnyCase, Model
from nvmeopf.problems import quote, unknown_key


class Options(Model):
    """What may be asked of any tool. One that cannot do it says so in its `problem()`."""

    verify: bool = False
    header_digest: bool = False
    data_digest: bool = False

    def in_force(self) -> "Options":
        """Less what its other settings leave without effect."""
        return self


class FioOptions(Options):
    engine: Annotated[Literal["io_uring", "libaio", "psync"], AnyCase] = "io_uring"
    # Only for io_uring.
    poll: bool = False
    register_files: bool = False

    def in_force(self) -> Options:
        if self.engine == "io_uring":
            return self
        return self.model_copy(update={"poll": False, "register_files": False})


# Each tool in TOOLS, with its model.
OPTIONS: dict[str, type[Options]] = {"load": Options, "perf": Options, "fio": FioOptions}


def tool_name(value: Any) -> str:
    if not isinstance(value, str) or value.lower() not in OPTIONS:
        *others, last = map(repr, OPTIONS)
        raise ValueError(f"must be {', '.join(others)} or {last}, not {quote(value)}")
    return value.lower()


def options_for(tool: str, given: Any) -> Options:
    """Less the keys that only other tools have, so that `tool` can be swept."""
    model = OPTIONS[tool]
    given = given.model_dump() if isinstance(given, Options) else given
    if not isinstance(given, dict):
        return model.model_validate(given)
    for key, value in given.items():
        if not any(key in each.model_fields for each in OPTIONS.values()):
            error = ValueError(unknown_key(str(key), list(model.model_fields)))
            raise ValidationError.from_exception_data(
                "options",
                [{"type": "value_error", "loc": (key,), "input": value, "ctx": {"error": error}}],
            )
    return model.model_validate({key: given[key] for key in model.model_fields if key in given})
