"""What `nvmeopf doctor` finds."""

from typing import Literal

from nvmeopf.schema.base import Output

Severity = Literal["error", "warning", "note"]


class Finding(Output):
    severity: Severity
    """An error stops something from working, a warning costs speed or safety, and a note limits
    an optional feature."""
    subject: str
    """As in `node store1` or `device flash/ssd0`."""
    problem: str
    fix: str


class Diagnosis(Output):
    findings: list[Finding]
    """The worst first."""
    nodes: list[str]
    """Those that could be examined."""
