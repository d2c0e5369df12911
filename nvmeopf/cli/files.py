"""nvmeopf files"""

import os
from pathlib import Path

import click

import nvmeopf
from nvmeopf.cli.options import PATH, backend, common_options, server_options, yes_option
from nvmeopf.cli.output import TextTable, at_most, confirm, notify, show
from nvmeopf.errors import InputError
from nvmeopf.units import round_size

_ADVICE = {
    "open": "a program has it open, or died so: it is whole only up to its last flush",
    "incomplete": "a write to it has failed: it is whole only up to its last flush",
}


@click.group("files")
def files_command() -> None:
    """List, copy, remove and check the files on a tenant's volume.

    A TENANT with a slash in it, such as ./db.pool, is the file of a pool instead.
    """


def with_keys(name: str) -> "nvmeopf.Tenant":
    """The tenant, with all that our own hosts need to connect to it."""
    from nvmeopf.files.settings import carrying_keys

    tenants = backend().tenants
    return carrying_keys(tenants.get(name), tenants.keys)


def _files(tenant: str) -> "nvmeopf.VolumeFiles | nvmeopf.Pool":
    if "/" in tenant:
        return nvmeopf.Pool(tenant, notify)
    return nvmeopf.VolumeFiles.of(with_keys(tenant), notify)


def _shown(name: str) -> str:
    """A name that is not printable, as a shell takes it back."""
    if name.isprintable():
        return name
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\" else f"\\x{byte:02x}"
        for byte in os.fsencode(name)
    )
    return f"$'{''.join(escaped)}'"


_force = click.option("--force", is_flag=True, help="Replace a file of that name.")


@files_command.command("list")
@click.argument("tenant")
@common_options
def list_files(tenant: str) -> None:
    """List the files on TENANT's volume, and its free space."""
    listing = _files(tenant).list()
    rows = [
        [
            _shown(each.name),
            round_size(each.size_bytes),
            f"{each.modified.astimezone():%Y-%m-%d %H:%M}",
            each.state,
        ]
        for each in listing.files
    ]
    table = TextTable(["Name", "Size", "Modified", "State"], rows, numbers=[1])
    free, capacity = map(round_size, (listing.free_bytes, listing.capacity_bytes))
    # Pydantic's own JSON has no way to write a name that is not UTF-8.
    files = [
        {"name": each.name} | each.model_dump(mode="json", exclude={"name"})
        for each in listing.files
    ]
    data = {"files": files} | listing.model_dump(exclude={"files"})
    show(data, table, f"\n{free} of {capacity} is free.")


@files_command.command()
@click.argument("tenant")
@click.argument("file", type=PATH)
@click.argument("name", required=False)
@_force
@server_options
def put(tenant: str, file: Path, name: str | None, force: bool) -> None:
    """Copy the local file or folder FILE to TENANT's volume, as NAME or under its own name.

    A NAME that ends in a slash is a folder to copy it into.
    """
    own_name = file.name or file.resolve().name
    if name is None or name.endswith("/"):
        name = (name or "") + own_name
    _files(tenant).put(file, name, replace=force)


@files_command.command()
@click.argument("tenant")
@click.argument("name")
@click.argument("file", default=".")
@_force
@server_options
def get(tenant: str, name: str, file: str, force: bool) -> None:
    """Copy the file or folder NAME from TENANT's volume to FILE, or into the folder FILE.

    A FILE that ends in a slash is a folder, and is made if need be.
    """
    files, name = _files(tenant), name.removesuffix("/")
    warnings = [
        f"Warning: {_shown(each.name)}: {_ADVICE[each.state]}"
        for each in files.list().files
        if each.state in _ADVICE and f"{each.name}/".startswith(f"{name}/")
    ]
    copy = Path(file)
    if file.endswith("/"):
        try:
            copy.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write {file}: {error.strerror}") from error
    files.get(name, copy / Path(name).name if copy.is_dir() else copy, replace=force)
    for warning in at_most(10, warnings):
        notify(warning)


@files_command.command("rm")
@click.argument("tenant")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--recursive", "-r", is_flag=True, help="Delete a folder with all that it holds.")
@server_options
def remove(tenant: str, names: tuple[str, ...], recursive: bool) -> None:
    """Delete the named files or empty folders from TENANT's volume, and wipe their space."""
    files = _files(tenant)
    for name in names:
        files.remove(name, recursive=recursive)


@files_command.command()
@click.argument("tenant")
@click.option("--repair", is_flag=True, help="Mend what it finds. No program may use the volume.")
@yes_option
@common_options
def check(tenant: str, repair: bool, yes: bool) -> None:
    """Check TENANT's file table and free space. Exit with 1 if a problem is left."""
    files = _files(tenant)
    if repair and not yes:
        confirm(f"gives up what is damaged on {tenant}, and needs all its programs to have ended")
    found = files.check(repair=repair)
    lines = [f"{'Mended' if each.mended else 'Problem'}: {each.text}." for each in found.problems]
    is_sound = all(each.mended for each in found.problems)
    if not is_sound and not repair:
        lines.append(f"To mend what can be mended: nvmeopf files check {tenant} --repair")
    show(found, *(lines or ["The file table is sound, and free space is zero."]))
    if not is_sound:
        raise SystemExit(1)


@files_command.command("format")
@click.argument("tenant")
@yes_option
@server_options
def format_volume(tenant: str, yes: bool) -> None:
    """DESTROY what TENANT's volume holds, and give it an empty file table."""
    files = _files(tenant)
    if not yes:
        confirm(f"destroys all that the volume of {tenant} holds")
    files.format()
