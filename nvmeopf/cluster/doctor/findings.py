"""Makes findings."""

from dataclasses import dataclass

from nvmeopf.schema.status import Finding, Severity


@dataclass(frozen=True)
class About:
    """Makes the findings about one subject, such as `node store1`."""

    subject: str

    def _finding(self, severity: Severity, problem: str, fix: str) -> Finding:
        """A message that ends in its own advice has the better fix."""
        told, _, command = problem.rpartition(": run nvmeopf ")
        if told:
            problem, fix = told, f"nvmeopf {command}"
        return Finding(severity=severity, subject=self.subject, problem=problem, fix=fix)

    def error(self, problem: str, fix: str) -> Finding:
        return self._finding("error", problem, fix)

    def warning(self, problem: str, fix: str) -> Finding:
        return self._finding("warning", problem, fix)

    def note(self, problem: str, fix: str) -> Finding:
        return self._finding("note", problem, fix)
