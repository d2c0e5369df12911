"""A home's calibration, in its window.json."""

import json
from pathlib import Path
from typing import Any

from nvmeopf.errors import NvmeopfError, StoreError
from nvmeopf.paths import home_dir
from nvmeopf.schema.workload import WindowChoice, Workload
from nvmeopf.system.files import write_whole
from nvmeopf.window.rule import WindowCalibration, choose

VERSION = 1


def read_versioned(path: Path, latest: int, refusal: type[NvmeopfError]) -> dict[str, Any]:
    """Read a JSON object whose `version` is at most `latest`. Raises `refusal` for a later one,
    and ValueError if the file has no such object.
    """
    stored = json.loads(path.read_bytes())
    if not isinstance(stored, dict) or not isinstance(stored.get("version"), int):
        raise ValueError(f"{path} has no version")
    if stored["version"] > latest:
        raise refusal(f"{path} was written by a later version of nvmeopf")
    return stored


def calibration_file(home: Path) -> Path:
    return home / "window.json"


def read_calibration(home: Path) -> WindowCalibration | None:
    file = calibration_file(home)
    try:
        stored = read_versioned(file, VERSION, StoreError)
        return WindowCalibration.model_validate(stored.get("calibration"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise StoreError(f"{file} cannot be read; to drop it: nvmeopf tune --reset") from error


def write_calibration(
    home: Path, calibration: WindowCalibration, source: dict[str, object]
) -> None:
    """`source` says, for people, what it was fitted to."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    stored = {"version": VERSION, "calibration": calibration.model_dump(), "source": source}
    write_whole(calibration_file(home), json.dumps(stored, indent=2) + "\n")


def choose_window(workload: Workload, home: Path | None = None) -> WindowChoice:
    """What `auto` gives a throughput tenant under the home's calibration, and why."""
    return choose(workload, read_calibration(home or home_dir()))
