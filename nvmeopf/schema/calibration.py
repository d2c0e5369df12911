"""Calibrating a device."""

from typing import Annotated

from pydantic import Field

from nvmeopf.control.calibration import DEFAULT_SECONDS, Point
from nvmeopf.control.models import Calibration
from nvmeopf.schema.base import Input, Output


class Calibrate(Input):
    seconds: Annotated[float, Field(strict=True, ge=1, le=3600)] = DEFAULT_SECONDS
    """About how long to measure. A real drive needs minutes of writes to reach its worst."""


class Calibrated(Output):
    target: str
    device: str
    calibration: Calibration
    points: list[Point]
    """What it was worked out from."""
