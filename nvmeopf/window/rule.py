"""The window picker."""

from pydantic import BaseModel

from nvmeopf.schema.window import WindowChoice, Workload
from nvmeopf.window import pick_window


class Calibration(BaseModel):
    """What is known of the hardware."""


def choose(workload: Workload, calibration: Calibration | None = None) -> WindowChoice:
    window = pick_window(io_size=workload.io_size, depth=workload.depth)
    return WindowChoice(window=window, reason="Several windows fit in the depth.", calibrated=False)
