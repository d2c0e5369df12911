"""Turns a submitted experiment into a file's text, and refuses one that cannot run."""

import io
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from nvmeopf.cluster.layout import stored_spec
from nvmeopf.document import Document, KeyPath, read_document, visible
from nvmeopf.errors import ForbiddenError, InputError
from nvmeopf.experiment.catalog import shipped_experiments
from nvmeopf.experiment.inputs.files import named_files
from nvmeopf.experiment.plan import Plan
from nvmeopf.experiment.runner import estimate, make_plan
from nvmeopf.reconciler.devices import check_device_folder
from nvmeopf.schema.runs import NewRun
from nvmeopf.store.context import Context
from nvmeopf.validation import quote

_DEFAULT_NAME = "experiment"


@dataclass(frozen=True)
class Checked:
    name: str
    text: str
    measurements: int
    seconds: float


def _name_and_text(experiment: str | dict[str, object]) -> tuple[str, str]:
    if isinstance(experiment, dict):
        text = io.StringIO()
        YAML().dump(experiment, text)
        return _DEFAULT_NAME, text.getvalue()
    known, name = shipped_experiments(), experiment.strip().removesuffix(".yaml")
    if name in known:
        return name, known[name].read_text(encoding="utf-8")
    if ":" not in experiment and "\n" not in experiment.strip():
        problem = f"is neither YAML text nor a shipped experiment ({', '.join(known)})"
        raise InputError(f"{quote(experiment)} {problem}")
    return _DEFAULT_NAME, experiment


def _device_paths(
    value: object, where: KeyPath = (), key: str = ""
) -> Iterator[tuple[KeyPath, str]]:
    """Every `device.path`: at the top, in a sweep, a case or a scale, dotted or nested."""
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _device_paths(child, (*where, name), f"{key}.{name}")
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from _device_paths(child, (*where, str(index)), key)
    elif isinstance(value, str) and key.endswith(".device.path"):
        yield where, value


def _check_path(context: Context, document: Document, where: KeyPath, path: str) -> None:
    try:
        # A worker's working folder is not the submitter's.
        if not Path(path).is_absolute() or not path.isprintable():
            raise InputError(f"must be an absolute path in a submitted run, not {quote(path)}")
        check_device_folder(context, Path(path), "device.path")
        Path(path).exists()
    except InputError as error:
        raise type(error)(str(document.error(where, error.problem, "device.path"))) from error
    except OSError as error:
        raise document.error(where, error.strerror or "unusable", "device.path") from error


def _check_programs(context: Context, plan: Plan) -> None:
    """A file counts as a program: a scheduler is one, and a bad line of any other is quoted."""
    files = named_files(plan)
    uses_tool = any(point.setup.tool == "command" for point in plan.points)
    has_mount = any(point.setup.mount for point in plan.points)
    keys = [("tool",)] * uses_tool + [("mount",)] * has_mount + list(files.values())
    if keys and not context.allows_programs:
        problem = "may run a program or read a file only on a server with --allow-programs"
        raise ForbiddenError(str(plan.document.error(keys[0], problem)))
    for path, key in files.items():
        if Path(path).is_relative_to(plan.document.path.parent):
            raise plan.document.error(key, "must be an absolute path in a submitted run")


def _check_file(context: Context, file: Path, new: NewRun) -> tuple[int, float]:
    # Check the paths first, since the plan's errors would reveal what exists at a forbidden one.
    document = read_document(file, "an experiment", "tenants")
    for where, path in _device_paths(document.data):
        _check_path(context, document, where, path)
    plan = make_plan(file, new.scale, context.home, new.cluster and stored_spec(context))
    _check_programs(context, plan)
    for used in {point.setup.device.path for point in plan.points}:
        if used:
            _check_path(context, document, ("device", "path"), str(used))
    found = estimate(plan, context.home / "runs" / "new", context.home)
    return found.measurements, found.seconds


def _for_submitter(error: InputError, file: Path, home: Path, *, has_lines: bool) -> InputError:
    """The error without the server's own paths, and with only printable characters."""
    problem = re.sub(rf"{re.escape(str(file))}[,:]? ?", "", str(error))
    problem = re.sub(rf"(?<= in ){re.escape(str(home))}(/runs)?$", "the home", problem)
    if not has_lines:
        problem = re.sub(r"^line \d+: ", "", problem)
    return type(error)(visible(problem), "experiment")


def check(context: Context, new: NewRun) -> Checked:
    """Raises InputError, naming the key and its line, unless every point can run."""
    with tempfile.TemporaryDirectory(prefix="nvmeopf-") as folder:
        file = Path(folder, f"{_DEFAULT_NAME}.yaml")
        try:
            name, text = _name_and_text(new.experiment)
            file.write_text(text, encoding="utf-8")
            return Checked(new.name or name, text, *_check_file(context, file, new))
        except InputError as error:
            if error.field == "cluster":
                raise
            has_lines = isinstance(new.experiment, str)
            raise _for_submitter(error, file, context.home, has_lines=has_lines) from error
