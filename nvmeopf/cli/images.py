"""nvmeopf tenant import and export"""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

import click

from nvmeopf.cli import output
from nvmeopf.cli.options import backend, common_options, yes_option
from nvmeopf.cli.output import show, wants_json
from nvmeopf.cli.progress import counted
from nvmeopf.errors import InputError
from nvmeopf.system import images
from nvmeopf.units import format_size, round_size


@click.command()
@click.argument("name")
@click.argument("file", type=click.Path(allow_dash=True, dir_okay=False, readable=False))
@yes_option
@common_options
def import_command(name: str, file: str, yes: bool) -> None:
    """REPLACE the data of the tenant NAME with the raw image FILE. `-` is standard input.

    No host may be connected. What the image does not cover reads as zero.
    """
    opf = backend()
    try:
        opened = nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    with opened as source:
        if not yes:
            output.confirm(
                f"destroys {name}'s {format_size(opf.tenants.get(name).size_bytes)} of data"
            )
        size = images.size_of(source)
        chunks = counted(images.read_sparse(source), f"Import of {name}", size)
        tenant = opf.images.write(name, chunks, size)
    show(tenant, f"Imported the image into {name}. Its hosts can connect again.")


def _check_output(file: str) -> None:
    is_standard = file == "-" or (
        Path(file).exists() and os.path.samestat(Path(file).stat(), os.fstat(1))
    )
    if is_standard and sys.stdout.isatty():
        raise InputError("an image is not for a terminal: name a file, or add a pipe")
    if is_standard and wants_json():
        raise InputError("cannot share standard output with the image", "--json")


@click.command()
@click.argument("source", metavar="NAME[@SNAPSHOT]")
@click.argument("file", type=click.Path(allow_dash=True, dir_okay=False, readable=False))
@common_options
def export_command(source: str, file: str) -> None:
    """Write a tenant's volume, or a snapshot, to FILE as a raw image. `-` is standard output.

    The image is the volume as it was at one instant. A file is sparse, and appears only once it is
    whole.
    """
    name, has_snapshot, snapshot = source.partition("@")
    _check_output(file)
    with (
        images.writing(None if file == "-" else Path(file)) as write,
        backend().images.read(name, snapshot if has_snapshot else None) as (size, chunks),
    ):
        write(counted(chunks, f"Export of {source}", size))
    if file != "-":
        facts = {"exported": source, "file": file, "size_bytes": size}
        show(facts, f"Wrote {round_size(size)} to {file}.", indent=None)
