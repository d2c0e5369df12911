"""A figure that an experiment asks for."""

from typing import Annotated, Any, Literal

from pydantic import Field

from nvmeopf.schema.fields import AnyCase, Model
from nvmeopf.validation import quote

MetricName = Literal[
    "bandwidth",
    "tc_iops",
    "tc_bandwidth",
    "tc_speedup",
    "tc_completions",
    "tc_completion_rate",
    "tc_mean",
    "tc_p99",
    "tc_p999",
    "ls_iops",
    "ls_mean",
    "ls_p50",
    "ls_p99",
    "ls_p999",
    "ls_p9999",
    "ls_tail",
    "ls_interference",
    "tc_sustained",
    "device_time",
    "transit_time",
    "other_time",
    "background_load",
    "f_util",
    "target_met",
    "target_cpu",
    "host_cpu",
]

# In place of a swept key, it takes each point's groups one by one.
GROUP = "group"


class Chart(Model):
    """`x`, `rows` and `columns` are swept keys, or `group`. All the others make the series."""

    x: str
    y: Annotated[MetricName, AnyCase] = "tc_iops"
    # On the horizontal axis in place of `x`, whose values are then the marks along each curve.
    against: Annotated[MetricName, AnyCase] | None = None
    rows: str | None = None
    columns: str | None = None
    title: Annotated[str, Field(max_length=200)] | None = None
    # Leaves out the points that have other values of these swept keys.
    only: dict[str, Any] = Field(default={})

    @property
    def keys(self) -> dict[str, str]:
        given = {"x": self.x, "rows": self.rows, "columns": self.columns}
        return {role: key for role, key in given.items() if key is not None}

    @property
    def is_by_group(self) -> bool:
        return GROUP in (*self.keys.values(), *self.only)

    def problem(self, swept: list[str]) -> tuple[str, str] | None:
        """The field at fault and why, if it cannot be drawn from these swept keys."""
        for role, key in [*self.keys.items(), *(("only", key) for key in self.only)]:
            if key not in (*swept, GROUP):
                known = ", ".join(swept) or "there is none"
                return role, f"must be a swept key ({known}), not {quote(key)}"
            if role in ("rows", "columns") and list(self.keys.values()).count(key) > 1:
                return role, f"{key} is used twice"
        return None
