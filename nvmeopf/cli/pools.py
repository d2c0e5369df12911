"""nvmeopf pool"""

from pathlib import Path

import click

import nvmeopf
from nvmeopf.cli.options import PATH, backend, common_options, json_option, yes_option
from nvmeopf.cli.output import TextTable, confirm, notify, show
from nvmeopf.units import round_size

_FORCING = "loses whatever was written only to a target that cannot be reached"
_force = click.option(
    "--force",
    is_flag=True,
    help="Vouch that the last owner has ended, and that a missing target has no later data.",
)


@click.group("pool")
def pool_command() -> None:
    """Keep RocksDB's files twice, on the volumes of several tenants."""


def _show_status(status: "nvmeopf.PoolStatus", *more: str) -> None:
    rows = [
        [
            each.name,
            each.target,
            each.state,
            round_size(each.used_bytes),
            round_size(each.behind_bytes) if each.problem else None,
        ]
        for each in status.volumes
    ]
    owner = f"is in use by {status.owner}" if status.owner else "is not in use"
    problems = [f"{each.name}: {each.problem}." for each in status.volumes if each.problem]
    show(
        status,
        TextTable(["Volume", "Target", "State", "Size", "Behind"], rows, numbers=[3, 4]),
        f"\nThe pool holds {round_size(status.size_bytes)}, and {owner}.",
        *([f"It cannot be opened: {status.problem}."] if status.problem else problems),
        *more,
    )


@pool_command.command()
@click.argument("file", type=PATH)
@click.argument("tenants", metavar="TENANT...", nargs=-1, required=True)
@click.option("--erase", is_flag=True, help="DESTROY what the volumes that are new to it hold.")
@_force
@yes_option
@common_options
def create(file: Path, tenants: tuple[str, ...], erase: bool, force: bool, yes: bool) -> None:
    """Make a pool of the volumes of tenants on two or more targets, and list them in FILE.

    If some of them are a pool already, it keeps its data. So run this again to write FILE anew,
    or to add, grow or replace a volume.
    """
    from nvmeopf.files.settings import with_own_keys

    known = backend().tenants
    members = [with_own_keys(known.get(name), known.keys) for name in tenants]
    effects = ["destroys what the volumes that are new to the pool hold"] * erase
    if (erase or force) and not yes:
        confirm(", and ".join(effects + [_FORCING] * force))
    pool = nvmeopf.Pool.create(file, members, erase=erase, force=force, notify=notify)
    _show_status(pool.status(), f"RocksDB's file system is {pool.uri}")


@pool_command.command()
@click.argument("file", type=PATH)
@json_option
def status(file: Path) -> None:
    """Show the volumes and the owner of the pool in FILE. Exit with 1 unless it is whole."""
    found = nvmeopf.Pool(file, notify).status()
    _show_status(found)
    if not found.is_whole:
        raise SystemExit(1)


@pool_command.command()
@click.argument("file", type=PATH)
@_force
@yes_option
@json_option
def repair(file: Path, force: bool, yes: bool) -> None:
    """Bring the stale volumes of a pool that is not in use up to date.

    A program that has the pool open does that by itself.
    """
    if force and not yes:
        confirm(_FORCING)
    pool = nvmeopf.Pool(file, notify)
    pool.repair(force=force)
    _show_status(pool.status())
