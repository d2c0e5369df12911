"""Expands an experiment file into the points to measure, and checks every one of them."""

import copy
import itertools
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from nvmeopf.document import Document, KeyPath
from nvmeopf.errors import InputError
from nvmeopf.experiment.baselines import alone, flat_out, limited_groups, ramp, saturating
from nvmeopf.experiment.spec.external import RIVALS
from nvmeopf.experiment.spec.group import MAX_TENANTS, TIMES
from nvmeopf.experiment.spec.mixes import MIX, Mixes
from nvmeopf.experiment.spec.rules import (
    KeyProblem,
    baseline_problem,
    device_problem,
    fabric_problem,
    groups_problem,
    kernel_problem,
    scheduler_problem,
    with_timelines,
)
from nvmeopf.experiment.spec.scales import SMOKE, at_scale, briefly
from nvmeopf.experiment.spec.setup import Seed, Setup
from nvmeopf.experiment.testbed.pairs import UnfitError, fit_to
from nvmeopf.experiment.tools import TOOLS
from nvmeopf.results.records import GROUP, Chart
from nvmeopf.schema.cluster import ClusterSpec
from nvmeopf.schema.fields import Model, Name, Number, is_name
from nvmeopf.units import format_size
from nvmeopf.validation import first_problem, quote, unknown_key, with_text_read
from nvmeopf.window import WindowCalibration

MAX_POINTS = 10_000
# A case's name. As a swept key it stands for what the cases say of tenants and devices.
_CASE = "case"
_MAX_CASE_NAME = 60

# For some swept keys, the value to keep, or a list of them.
Only = Mapping[str, Any]


class _Outline(Model):
    """The keys that say which points there are, and so cannot be swept."""

    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default={})
    cases: list[dict[str, Any]] = Field(default=[{}], min_length=1)
    repeats: Annotated[int, Number, Field(ge=1, le=1000)] = 3
    figures: dict[Name, Chart] = Field(default={}, max_length=50)
    turns: str | None = None
    mixes: Mixes | None = None

    @property
    def keys(self) -> list[str]:
        own = [key for case in self.cases for key in case]
        if _CASE in own:
            own = [key for key in own if key.split(".")[0] not in ("tenants", "device")]
        return list(dict.fromkeys([*self.sweep, *own]))


_KEYS = [*Setup.model_fields, *_Outline.model_fields]


@dataclass(frozen=True)
class _Override:
    key: str
    value: Any
    origin: KeyPath
    # It sets nothing: its value is the name of a case, or of a named value of the sweep.
    is_name: bool = False
    # The key of the sweep among whose named values it stands.
    named_in: str | None = None


# The overrides of each value of one swept key, or of each case.
_Axis = list[list[_Override]]


@dataclass(frozen=True)
class Point:
    setup: Setup
    # The value of each swept key; None where it has no effect.
    labels: dict[str, Any]
    # Each set of swept values that led to it.
    combinations: list[dict[str, Any]] = field(default_factory=list)
    # The group that it runs by itself, if it is a baseline of other points.
    alone: str | None = None
    # With `baseline: alone`, the index of each group's baseline.
    baselines: dict[str, int] = field(default_factory=dict)
    # With `limits: fair`, the index of the point that each limited group's share is of.
    peaks: dict[str, int] = field(default_factory=dict)
    # With `baseline: peak`, the indexes of each group's saturating baseline and of its ramp.
    maxima: dict[str, int] = field(default_factory=dict)
    ramps: dict[str, int] = field(default_factory=dict)
    # By group, its combinations' p99 targets in µs. Only `stack: opf` acts on one.
    p99_targets: dict[str, set[int]] = field(default_factory=dict)
    # With `turns`, the index of the point that it takes turns with and is compared with.
    reference: int | None = None

    @property
    def workload(self) -> tuple[str | None, str]:
        """Points with equal workloads differ only in the stack and its settings."""
        return self.alone, self.setup.workload().model_dump_json()


@dataclass(frozen=True)
class Plan:
    document: Document
    # Comparable points are adjacent, so that they run close together in time. Baselines are last.
    points: list[Point]
    repeats: int
    figures: dict[str, Chart] = field(default_factory=dict)
    scale: str | None = None
    # None for a run on this machine alone.
    cluster: ClusterSpec | None = None

    @property
    def name(self) -> str:
        return self.document.path.stem

    @property
    def turn_sets(self) -> list[list[int]]:
        """With `turns`, the indexes of each set of points that take turns with each other."""
        found: dict[int, list[int]] = {}
        for index, point in enumerate(self.points):
            if point.reference is not None:
                found.setdefault(point.reference, []).append(index)
        return list(found.values())


def _case_name_problem(name: Any) -> str | None:
    if name is None:
        return "must be a name, in every case or none"
    if not isinstance(name, str):
        return f"must be a name, not {quote(name)}; put it in quotes"
    if not 0 < len(name) <= _MAX_CASE_NAME:
        return f"must be a name of 1 to {_MAX_CASE_NAME} characters, not {len(name)}"
    # Not isprintable(), which refuses the joiners within an emoji or a Persian word.
    if wrong := [each for each in name if unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp")]:
        return f"must be a name on one line, without the control character {wrong[0]!r}"
    return None


def _check_case_names(document: Document, cases: list[dict[str, Any]]) -> None:
    names = [case.get(_CASE) for case in cases]
    for number, name in enumerate(names if any(_CASE in case for case in cases) else ()):
        where = ("cases", str(number), _CASE)
        if problem := _case_name_problem(name):
            raise document.error(where, problem)
        if name in names[:number]:
            raise document.error(where, f"two cases are named {name!r}")


def _named_values(document: Document) -> dict[str, dict[str, dict[str, Any]]]:
    """The keys of the sweep that have a mapping of names to overrides in place of a list."""
    sweep = document.data.get("sweep")
    found = {
        key: values
        for key, values in (sweep.items() if isinstance(sweep, dict) else ())
        if isinstance(values, dict) and {type(each) for each in values.values()} == {dict}
    }
    for key, values in found.items():
        if "." in key or not is_name(key) or key in {*_KEYS, _CASE, GROUP} - {"device", "tenants"}:
            problem = "has named values, and so needs a plain name that no other key has"
            raise document.error(("sweep", key), problem)
        for name in values:
            if wrong := _case_name_problem(name):
                raise document.error(("sweep", key, name), wrong)
    return found


def _drawn_mixes(document: Document, outline: _Outline) -> _Axis:
    assert outline.mixes
    tenants, group = document.data.get("tenants"), outline.mixes.group
    if not (isinstance(tenants, dict) and isinstance(tenants.get(group), dict)):
        raise document.error(("mixes", "group"), f"there is no group {quote(group)} in tenants")
    seed = with_text_read(Setup, {"seed": document.data.get("seed")})["seed"]
    try:
        seed = 1 if seed is None else TypeAdapter(Seed).validate_python(seed)
    except ValidationError as error:
        raise document.error(("seed",), "must be a whole number from 0 to 2^64 - 1") from error
    return [
        [
            _Override(MIX, str(number), ("sweep", MIX, str(number)), is_name=True),
            _Override("tenants", groups, ("mixes", "draw")),
        ]
        for number, groups in enumerate(outline.mixes.drawn(tenants, seed), start=1)
    ]


def _with_mixes(document: Document, outline: _Outline) -> _Outline:
    """The outline with its mixes, if it has any, as one more swept key."""
    if not outline.mixes:
        return outline
    if MIX in outline.sweep:
        raise document.error(("sweep", MIX), "is the name that `mixes` has as a swept key")
    numbers = list(range(outline.mixes.count))
    return outline.model_copy(update={"sweep": outline.sweep | {MIX: numbers}})


def _outline(document: Document) -> _Outline:
    for key in document.data:
        if key not in _KEYS:
            raise document.error((key,), unknown_key(key, [*_KEYS, "scales"]))
    given = {key: value for key, value in document.data.items() if key in _Outline.model_fields}
    if named := _named_values(document):
        given["sweep"] = given["sweep"] | {key: list(values) for key, values in named.items()}
    try:
        outline = _Outline.model_validate(given)
    except ValidationError as error:
        raise document.error(*first_problem(_Outline, error.errors())) from error
    _check_case_names(document, outline.cases)
    outline = _with_mixes(document, outline)
    size = len(outline.cases) * math.prod(map(len, outline.sweep.values()))
    if size > MAX_POINTS:
        problem = f"has {size:,} points, and the limit is {MAX_POINTS:,}"
        raise document.error(("sweep" if outline.sweep else "cases",), problem)
    if outline.turns not in (None, "cases", *outline.sweep):
        keys = ", ".join(outline.sweep) or "there is none"
        problem = f"must be cases or a key of sweep ({keys}), not {quote(outline.turns)}"
        raise document.error(("turns",), problem)
    for name, chart in outline.figures.items():
        if problem_at := chart.problem(outline.keys):
            raise document.error(("figures", name, problem_at[0]), problem_at[1])
    return outline


def _axes(document: Document, outline: _Outline) -> list[_Axis]:
    """The cases, and then each swept key."""
    axes = [
        [
            [
                _Override(key, at, ("cases", str(number), key), key == _CASE)
                for key, at in case.items()
            ]
            for number, case in enumerate(outline.cases)
        ]
    ]
    named = _named_values(document)
    for key, values in outline.sweep.items():
        if key == MIX and outline.mixes:
            axes.append(_drawn_mixes(document, outline))
        elif key in named:
            axes.append([_named_overrides(key, *each) for each in named[key].items()])
        else:
            axes.append(
                [[_Override(key, at, ("sweep", key, str(n)))] for n, at in enumerate(values)]
            )
    return axes


def _named_overrides(swept: str, name: str, changes: dict[str, Any]) -> list[_Override]:
    origin = ("sweep", swept, name)
    found = [_Override(key, at, (*origin, key), named_in=swept) for key, at in changes.items()]
    return [_Override(swept, name, origin, is_name=True), *found]


def _text_of(overrides: list[_Override], key: str) -> str:
    """The value that a case or a swept value gives `key`, or "" if it gives none."""
    return next((str(one.value) for one in overrides if one.key == key and not one.named_in), "")


def _narrowed(axes: list[_Axis], keys: list[str], only: Only) -> list[_Axis]:
    """The axes, with only the wanted values on those that set a key of `only`."""
    found = list(axes)
    for key, wanted in only.items():
        if key not in keys:
            swept = ", ".join(keys) or "there is none"
            raise InputError(f"must be a swept key ({swept}), not {quote(key)}", "only")
        texts = [str(each).lower() for each in (wanted if isinstance(wanted, list) else [wanted])]
        known = dict.fromkeys(filter(None, (_text_of(each, key) for axis in axes for each in axis)))
        if missing := [each for each in texts if each not in map(str.lower, known)]:
            raise InputError(f"{key} is never {quote(missing[0])}, only {', '.join(known)}", "only")
        for at, axis in enumerate(axes):
            if any(_text_of(each, key) for each in axis):
                found[at] = [each for each in found[at] if _text_of(each, key).lower() in texts]
    return found


def _combinations(
    document: Document, outline: _Outline, only: Only, *, ends_only: bool
) -> Iterator[list[_Override]]:
    axes = _narrowed(_axes(document, outline), outline.keys, only)
    if not all(axes):
        raise InputError("no point has all of those values", "only")
    if ends_only:
        axes[1:] = [axis[:1] + axis[1:][-1:] for axis in axes[1:]]
    for fixed, *values in itertools.product(*axes):
        # A whole mapping goes first, or it would undo what is set inside it.
        overrides = itertools.chain(*values, fixed)
        yield sorted(overrides, key=lambda override: override.key.count("."))


def _paths(document: Document, data: dict[str, Any], override: _Override) -> list[KeyPath]:
    path = tuple(override.key.split("."))
    if path[0] in (*_Outline.model_fields, "scales"):
        raise document.error(override.origin, "cannot be swept", override.key)
    groups = data.get("tenants")
    if path[0] != "tenants" or len(path) < 3 or not isinstance(groups, dict):
        return [path]
    if path[1] == "*":
        return [("tenants", name, *path[2:]) for name in groups]
    if path[1] not in groups:
        problem = f"there is no group {path[1]!r}; the groups are {', '.join(groups)}"
        raise document.error(override.origin, problem, override.key)
    return [path]


def _assign(document: Document, data: dict[str, Any], path: KeyPath, override: _Override) -> None:
    for key in path[:-1]:
        data = data.setdefault(key, {})
        if not isinstance(data, dict):
            raise document.error(override.origin, f"{key} has no keys", override.key)
    data[path[-1]] = copy.deepcopy(override.value)


def _whole_problem(setup: Setup, has_ratio: bool, on_cluster: bool) -> KeyProblem | None:
    if not 0 < setup.tenant_count <= MAX_TENANTS:
        problem = f"must count 1 to {MAX_TENANTS:,} tenants in all, not {setup.tenant_count:,}"
        return ("ratio" if has_ratio else "tenants",), problem
    is_timed = not TOOLS[setup.tool].is_mpi_job
    if is_timed and setup.deadline and setup.deadline <= setup.warmup + setup.seconds:
        return ("deadline",), f"must be more than the {setup.warmup + setup.seconds:g} s of I/O"
    found = fabric_problem(setup) or kernel_problem(setup)
    found = found or baseline_problem(setup) or groups_problem(setup)
    found = found or scheduler_problem(setup)
    return found or device_problem(setup, on_cluster=on_cluster) or TOOLS[setup.tool].problem(setup)


def _setup(
    document: Document,
    overrides: list[_Override],
    calibration: WindowCalibration | None,
    cluster: ClusterSpec | None,
) -> tuple[Setup, dict[str, Any]]:
    """The effective setup, and the file's keys as the overrides leave them."""
    data = {key: value for key, value in document.data.items() if key in Setup.model_fields}
    data = copy.deepcopy(data)
    origins: list[tuple[KeyPath, KeyPath]] = []
    for override in (each for each in overrides if not each.is_name):
        for path in _paths(document, data, override):
            _assign(document, data, path, override)
            origins.insert(0, (path, override.origin))
    try:
        given = Setup.model_validate(with_text_read(Setup, data), context=document.path.parent)
        setup = given.effective(calibration)
        found = _whole_problem(setup, given.ratio is not None, cluster is not None)
        if found is None:
            setup = fit_to(cluster, setup).with_defaults()
            # Only now is a scratch device's kind known.
            found = kernel_problem(setup)
        if found is None:
            return setup, data
    except UnfitError as error:
        found = error.key, error.problem
    except ValidationError as error:
        found = first_problem(Setup, error.errors())
    key, problem = found
    related = (origin for path, origin in origins if path[: len(key)] == key[: len(path)])
    raise document.error(next(related, key), problem, ".".join(key))


def _value_at(data: Any, key: str) -> Any:
    for part in key.split("."):
        data = data.get(part) if isinstance(data, dict) else None
    return data


def _default_label(setup: Setup, key: str) -> Any:
    """The value in force of a key that a point does not set, unless it has no effect."""
    first, *rest = key.split(".")
    if first == "tenants" and rest[1:] == ["window"] and (group := setup.tenants.get(rest[0])):
        return group.window_policy or group.window
    only_on = {"host": "opf", "scheduler": "opf", "calibrate": "opf", "limits": "stock"}
    only_on |= {"fabric": "kernel", "mount": "mounted"}
    if first == "scheduler_options":
        return None
    is_moot = key in ("execute", "channel") and not setup.coalesces
    if is_moot or only_on.get(key, setup.stack) != setup.stack:
        return None
    value = _value_at(setup.model_dump(mode="json", by_alias=True), key)
    return format_size(value) if value and key.endswith("size") else value


def _unquoted(value: Any) -> Any:
    """Turn a quoted number into a number, so that a figure's axis can use it."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?", value):
        return float(value) if "." in value else int(value)
    return value


def _is_of_another_plugin(setup: Setup, key: str) -> bool:
    first, *rest = key.split(".")
    return first == "scheduler_options" and rest[:1] not in ([], [setup.plugin])


def _labels(
    setup: Setup, data: dict[str, Any], overrides: list[_Override], keys: list[str]
) -> dict[str, Any]:
    given = {override.key: override.value for override in overrides}
    labels = {key: given.get(key) if "*" in key else _value_at(data, key) for key in keys}
    for key in keys:
        if key not in given and (labels[key] is None or key.endswith(("window", "execute"))):
            labels[key] = _default_label(setup, key)
    labels = {key: _unquoted(value) for key, value in labels.items()}
    # A value that follows from a named one gets one label, so that its points make one series.
    last = {override.key: override.named_in for override in overrides}
    labels |= {key: f"by {last[key]}" for key in keys if last.get(key)}
    labels |= {override.key: override.value for override in overrides if override.is_name}
    labels |= {key: None for key in keys if _is_of_another_plugin(setup, key)}
    # The smoke scale may have cut these.
    return labels | {key: getattr(setup, key) for key in ("pairs", "target_cores") if key in labels}


def _identity(setup: Setup) -> str:
    """Equal for points that would run alike. A policy's window differs from the same number."""
    setup = setup if setup.keeps_p99_targets else setup.with_groups(p99_target=None)
    return f"{setup.model_dump_json()} {[group.window_policy for group in setup.tenants.values()]}"


class _Points:
    """Collects points, and merges those that would run alike."""

    def __init__(self) -> None:
        self._workloads: dict[object, dict[str, Point]] = {}

    def add(self, setup: Setup, labels: dict[str, Any], group: str | None = None) -> Point:
        new = Point(setup, dict(labels), alone=group)
        point = self._workloads.setdefault(new.workload, {}).setdefault(_identity(setup), new)
        for key in (key for key in labels if point.labels[key] != labels[key]):
            # Windows past the depth all come to the depth.
            point.labels[key] = _default_label(setup, key) if key.endswith(".window") else None
        point.combinations.append(labels)
        for name, each in setup.tenants.items():
            if each.p99_target_us:
                point.p99_targets.setdefault(name, set()).add(each.p99_target_us)
        return point

    def in_order(self) -> list[Point]:
        return [point for comparable in self._workloads.values() for point in comparable.values()]


def _alone_labels(point: Point, name: str, setup: Setup) -> dict[str, Any]:
    """A baseline's labels: the point's, less the keys that do not apply to the group alone."""
    gone = ["baseline", "scheduler", "calibrate", "limits"]
    if list(setup.tenants) != [name]:
        gone.append("tenants")
        return {
            key: None if key == MIX or key.startswith(tuple(gone)) else at
            for key, at in point.labels.items()
        }
    gone += [f"tenants.{other}." for other in point.setup.tenants if other != name]
    before, now = point.setup.tenants[name], setup.tenants[name]
    lost = [key for key in ("rate", *TIMES) if getattr(before, key) != getattr(now, key)]
    gone += [f"tenants.{at}.{key}" for at in (name, "*") for key in (*lost, "weight", "p99_target")]
    return {key: None if key.startswith(tuple(gone)) else at for key, at in point.labels.items()}


def _with_baselines(points: list[Point], calibration: WindowCalibration | None) -> list[Point]:
    """Points that have a group in common share its baseline."""
    found = _Points()
    links = []
    for point in points:
        names = {point.setup.baseline: list(point.setup.tenants)}
        for indexes_by_group, groups, by_itself in (
            (point.baselines, names.get("alone", []), alone),
            (point.peaks, limited_groups(point.setup), flat_out),
            (point.maxima, names.get("peak", []), saturating),
            (point.ramps, names.get("peak", []), ramp),
        ):
            for name in groups:
                setup = by_itself(point.setup, name, calibration)
                labels = _alone_labels(point, name, setup)
                links.append(
                    (indexes_by_group, name, found.add(setup, labels, [*setup.tenants][-1]))
                )
    points = [*points, *found.in_order()]
    indexes = {id(point): index for index, point in enumerate(points)}
    for indexes_by_group, name, baseline in links:
        indexes_by_group[name] = indexes[id(baseline)]
        baseline.combinations.clear()
    return points


def _with_references(
    key: str, points: list[Point], made: list[tuple[list[_Override], Point]]
) -> list[Point]:
    """Of the points that differ only in `key`, the first is the reference of them all.

    `made` has each combination with the point that it led to. A point that several lead to stays
    with its first reference.
    """
    varied = ("cases",) if key == "cases" else ("sweep", key)
    indexes = {id(point): index for index, point in enumerate(points)}
    firsts: dict[tuple[KeyPath, ...], int] = {}
    references: dict[int, int] = {}
    for overrides, point in made:
        rest = tuple(each.origin for each in overrides if each.origin[: len(varied)] != varied)
        first = firsts.setdefault(rest, indexes[id(point)])
        references.setdefault(indexes[id(point)], references.setdefault(first, first))
    return [replace(point, reference=references[index]) for index, point in enumerate(points)]


def _turns_problem(plan: Plan) -> str | None:
    for setup in (point.setup for point in plan.points):
        conflicts = {
            f"stack: {setup.stack}, which has no target to pause": not setup.has_spdk_target,
            f"tool: {setup.tool}, which does not run for a set time": TOOLS[setup.tool].is_mpi_job,
            "a scratch device, which only one target can have at a time": setup.device.scratch,
            f"baseline: {setup.baseline}": setup.baseline,
            "delete, which a tenant can undergo only once": setup.deletes,
            "limits: fair": setup.limits == "fair",
        }
        if conflict := next((what for what, is_used in conflicts.items() if is_used), None):
            return f"cannot be used with {conflict}"
    if all(len(indexes) == 1 for indexes in plan.turn_sets):
        return "has nothing to compare: no two points differ in this alone"
    return None


def _check_option_owners(document: Document, points: list[dict[str, Any]]) -> None:
    """Options under a misspelt name would silently have no effect."""
    whole = json.dumps(document.data)
    for name in {name for data in points for name in data.get("scheduler_options") or ()}:
        if name not in RIVALS and json.dumps(f"{name}.c")[1:] not in whole:
            problem = f"must be {', '.join(RIVALS)}, or the name of a scheduler's file without .c"
            raise document.error(("scheduler_options", name), problem)


def plan_of(
    document: Document,
    scale: str | None = None,
    calibration: WindowCalibration | None = None,
    cluster: ClusterSpec | None = None,
    only: Only | None = None,
) -> Plan:
    """Raises InputError, naming the key and its line, unless every point can run."""
    document = at_scale(document, scale, _KEYS)
    outline = _outline(document)
    combinations = list(_combinations(document, outline, only or {}, ends_only=scale == SMOKE))
    given = [_setup(document, overrides, calibration, cluster) for overrides in combinations]
    _check_option_owners(document, [data for _, data in given])
    setups, found = with_timelines([setup for setup, _ in given]), _Points()
    made = []
    for overrides, (_, data), whole in zip(combinations, given, setups, strict=True):
        setup = briefly(whole, on_cluster=cluster is not None) if scale == SMOKE else whole
        made.append((overrides, found.add(setup, _labels(setup, data, overrides, outline.keys))))
    points = found.in_order()
    if outline.turns:
        points = _with_references(outline.turns, points, made)
    points = _with_baselines(points, calibration)
    repeats = 1 if scale == SMOKE else outline.repeats
    plan = Plan(document, points, repeats, outline.figures, scale, cluster)
    if outline.turns and (problem := _turns_problem(plan)):
        raise document.error(("turns",), problem)
    return plan
