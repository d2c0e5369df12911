"""A home's calibration, in its window.json."""

import json
from pathlib import Path

from nvmeopf.errors import StoreError
from nvmeopf.paths import home_dir
from nvmeopf.schema.workload import WindowChoice, Workload
from nvmeopf.system.files import write_whole
from nvmeopf.window.rule import WindowCalibration, choose

VERSION = 1


def calibration_file(home: Path) -> Path:
    return home / "window.json"


def read_calibration(home: Path) -> WindowCalibration | None:
    file = calibration_file(home)
    try:
        stored = json.loads(file.read_bytes())
        if stored["version"] > VERSION:
            raise StoreError(f"{file} was written by a later version of nvmeopf")
        return WindowCalibration.model_validate(stored["calibration"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, LookupError, TypeError) as error:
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
