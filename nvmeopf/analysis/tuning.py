"""Calibrates the window picker from a run, and checks it against one."""

import os
import statistics
from pathlib import Path

from nvmeopf.analysis.cautions import is_oversubscribed
from nvmeopf.analysis.scans import shares
from nvmeopf.analysis.summary import PointSummary, summarise
from nvmeopf.errors import InputError
from nvmeopf.paths import home_dir
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.records import PointRecord, Run
from nvmeopf.schema.workload import WindowCheck, WindowScore, Workload, ratio_text
from nvmeopf.window.fit import Curve, fit
from nvmeopf.window.rule import WindowCalibration, choose
from nvmeopf.window.stored import read_calibration, write_calibration

_LEAST_WINDOWS = 3


def _workload(point: PointRecord) -> Workload | None:
    """If all its throughput tenants coalesce, and do the same."""
    tenants = [tenant for tenant in point.tenants if tenant.pair == 0]
    bulk = [tenant for tenant in tenants if tenant.tenant_class == "throughput"]
    if len({tenant.group for tenant in bulk}) != 1 or not bulk[0].window:
        return None
    group = point.setup["tenants"][bulk[0].group]
    return Workload(
        **{key: group[key] for key in ("pattern", "read_percent", "io_size", "depth")},
        ratio=ratio_text(len(tenants) - len(bulk), len(bulk)),
        link=point.link,
    )


def _of_fixed_windows(members: list[PointSummary]) -> dict[int, float]:
    speeds = {
        tenant.window: statistics.fmean(one.tc.iops_by_repeat.values())
        for one in members
        for tenant in one.point.tenants
        if one.tc and tenant.window and tenant.window_policy not in ("adaptive", "scan")
    }
    if len(speeds) < _LEAST_WINDOWS or not max(speeds.values()):
        return {}
    return {window: speed / max(speeds.values()) for window, speed in speeds.items()}


def curves(run: Run) -> list[Curve]:
    """One for each scan, and for each set of points that differ only in their fixed window."""
    alike: dict[tuple[int, str], list[PointSummary]] = {}
    for one in summarise(run):
        settings = repr([one.point.setup[key] for key in ("execute", "transport")])
        if _workload(one.point):
            alike.setdefault((one.point.workload, settings), []).append(one)
    found = []
    for members in alike.values():
        measured = next(filter(None, map(shares, members)), None) or _of_fixed_windows(members)
        if measured and (workload := _workload(members[0].point)):
            found.append(Curve(members[0].workload, workload, measured))
    return found


def _read(folder: str | os.PathLike[str]) -> tuple[Run, list[Curve]]:
    run = ResultFolder(Path(folder)).read()
    if not (found := curves(run)):
        raise InputError(
            f"{os.fspath(folder)} has no curve of throughput by window: it needs one throughput "
            f"group on oPF, with window: scan or a sweep of at least {_LEAST_WINDOWS} windows"
        )
    return run, found


def _check(found: list[Curve], calibration: WindowCalibration | None) -> WindowCheck:
    scores = [
        WindowScore(
            workload=curve.name,
            window=choose(curve.workload, calibration).window,
            best=curve.best,
            loss=None if (share := curve.share_under(calibration)) is None else 1 - share,
        )
        for curve in found
    ]
    losses = [score.loss for score in scores if score.loss is not None]
    return WindowCheck(
        calibration=(calibration or WindowCalibration()).model_dump(),
        workloads=scores,
        median_loss=statistics.median(losses) if losses else None,
        worst_loss=max(losses, default=None),
    )


def check_windows(folder: str | os.PathLike[str], home: Path | None = None) -> WindowCheck:
    """How far `auto` falls short of the best window that the run in `folder` measured."""
    return _check(_read(folder)[1], read_calibration(home or home_dir()))


def tune(folder: str | os.PathLike[str], home: Path | None = None) -> WindowCheck:
    """Fit the picker to the run in `folder`, store that in the home, and check it on that run."""
    run, found = _read(folder)
    if run.missing or any(each.invalid_reason for each in run.measurements):
        raise InputError(f"{os.fspath(folder)} is unfinished, or has an invalid point")
    if is_oversubscribed(run.record):
        raise InputError(f"{os.fspath(folder)} ran on too few cores to calibrate anything")
    calibration = fit(found)
    source = run.record.model_dump(mode="json", include={"name", "started", "machine"})
    write_calibration(home or home_dir(), calibration, source | {"workloads": len(found)})
    return _check(found, calibration)
