"""nvmeopf monitoring"""

import shutil
from pathlib import Path

import click

from nvmeopf.cli.options import PATH, json_option
from nvmeopf.cli.output import notify, show
from nvmeopf.errors import InputError
from nvmeopf.paths import shipped


@click.command()
@click.argument("folder", type=PATH)
@click.option("--force", is_flag=True, help="Replace files of those names that differ.")
@json_option
def monitoring_command(folder: Path, force: bool) -> None:
    """Write a configuration for Prometheus, its alert rules and a Grafana dashboard to FOLDER."""
    written = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for source in sorted(shipped("monitoring").iterdir()):
            copy = folder / source.name
            if copy.exists() and not force and copy.read_bytes() != source.read_bytes():
                notify(f"Kept your {copy}. --force replaces it.")
            else:
                written.append(str(shutil.copyfile(source, copy)))
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from error
    show({"files": written}, *written)
