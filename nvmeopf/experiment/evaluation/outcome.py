"""What an evaluation has found, as it is stored in evaluation.json."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from nvmeopf.schema.base import Output


class DeviceCheck(Output):
    device: str
    step: str
    state: Literal["passed", "failed", "not run"]
    detail: str


class ClaimResult(Output):
    what: str
    claimed: str
    ratio: float | None
    """None if a point is invalid, or has too few samples."""
    low: float | None
    high: float | None
    """The ratio's bounds, from the repeats' lowest and highest values."""


class PaperResult(Output):
    title: str
    figure: str
    claims: list[ClaimResult]
    problem: str | None
    """Why it has no results, or not all."""
    has_failed: bool
    """An experiment that could not run here, or in the time that was left, has not."""
    folder: str | None
    """Of its own results and report, within the evaluation's."""
    warnings: list[str]


class Evaluation(Output):
    version: Literal[1] = 1
    path: Path
    started: datetime
    budget_seconds: float
    seconds: float
    checks: list[DeviceCheck]
    papers: list[PaperResult]

    @property
    def has_passed(self) -> bool:
        """Whether nothing has failed. A measurement that differs from a claim is no failure."""
        checks = (each.state == "failed" for each in self.checks)
        return not any(checks) and not any(each.has_failed for each in self.papers)
