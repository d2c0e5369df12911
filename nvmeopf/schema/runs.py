"""Experiments that are submitted to run in the background."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import PydanticSerializationError, from_json, to_json

from nvmeopf.schema.base import Input, Output
from nvmeopf.schema.fields import Name

RunState = Literal["queued", "running", "done", "failed", "cancelled"]

FIGURE_TYPES = {"png": "image/png", "pdf": "application/pdf", "svg": "image/svg+xml"}


def is_figure_file(text: str) -> bool:
    return bool(re.fullmatch(rf"\w[\w.-]{{0,200}}\.({'|'.join(FIGURE_TYPES)})", text, re.ASCII))


def _plain_data(value: object) -> object:
    if not isinstance(value, str | dict):
        raise ValueError("must be YAML text, a mapping, or the name of a shipped experiment")
    try:
        return from_json(to_json(value), allow_inf_nan=False)
    except (PydanticSerializationError, ValueError) as error:
        raise ValueError("must be plain data: valid Unicode, finite, and not too deep") from error


def _from_body(body: bytes) -> object:
    with suppress(ValueError):
        return from_json(body)
    try:
        return {"experiment": body.decode()}
    except UnicodeDecodeError:
        raise ValueError("the body must be JSON, or YAML in UTF-8") from None


class NewRun(Input):
    experiment: Annotated[str | dict[str, Any], BeforeValidator(_plain_data)]
    """YAML text, the same as an object, or the name of a shipped experiment. Never a path."""
    name: Name | None = None
    """The report's title. It need not be unique."""
    scale: Name | None = None
    """An entry of the experiment's `scales`, or `smoke`."""
    cluster: Annotated[bool, Field(strict=True)] = False
    """Run it on the nodes of the cluster that is stored when it starts."""

    @model_validator(mode="before")
    @classmethod
    def _or_the_experiment_itself(cls, given: object) -> object:
        given = _from_body(given) if isinstance(given, bytes) else given
        if isinstance(given, dict) and "tenants" in given and "experiment" not in given:
            own = {key: given[key] for key in cls.model_fields if key in given}
            return {**own, "experiment": {key: given[key] for key in given if key not in own}}
        return given


class RunProgress(Output):
    done: int
    """Measurements that are finished and stored."""
    total: int


class RunFigure(Output):
    name: str
    files: list[str]
    """One for each format, to ask for under `figures/`."""


class SubmittedRun(Output):
    id: str
    name: str
    scale: str | None
    cluster: bool = False
    state: RunState
    progress: RunProgress
    estimated_seconds: float
    """For the whole run, without its wait."""
    note: str | None
    """What a queued run is waiting for."""
    error: str | None
    """Why it failed."""
    figures: list[str]
    """Their names, once it has ended."""
    submitted_by: str
    submitted: datetime
    started: datetime | None
    ended: datetime | None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running")
