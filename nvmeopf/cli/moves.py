"""nvmeopf tenant move, and device drain and undrain"""

from functools import partial

import click

from nvmeopf.cli.options import backend, common_options, device_argument
from nvmeopf.cli.output import cut_off, show
from nvmeopf.cli.progress import watching
from nvmeopf.errors import TargetError
from nvmeopf.schema.base import every
from nvmeopf.schema.copies import Drain, Move, Moved
from nvmeopf.validation import parse

_force = click.option(
    "--force",
    is_flag=True,
    help="For a move to another target, cut the hosts off. Default: wait until they have gone.",
)


@click.command()
@click.argument("name")
@click.option("--device", metavar="[TARGET/]DEVICE", required=True, help="Where it is to be.")
@_force
@common_options
def move_command(name: str, **options: str | bool) -> None:
    """Move the volume of the tenant NAME to another device. It returns when that is done.

    Within a target, its hosts see nothing. For another target they have to connect anew, once the
    data is copied. Naming the device that it is on cancels a move.
    """
    move, opf = parse(Move, options), backend()
    before = opf.tenants.get(name)
    with watching(lambda: [opf.tenants.get(name)], force=move.force):
        tenant = opf.moves.tenant(name, move)
    lines = [*cut_off(tenant.disconnected), f"{name} is on {tenant.target}/{tenant.device}."]
    if tenant.target != before.target and tenant.connect.command:
        lines += ["Its hosts have to connect to its new address:", "", tenant.connect.command]
    show(tenant, *lines)
    if tenant.state != "active":
        raise TargetError(f"{name} is {tenant.state}: {tenant.problem or 'run nvmeopf up'}")


def _whereabouts(moved: Moved, target: str) -> str:
    has_left = "@" not in moved.name and not moved.device.startswith(f"{target}/")
    advice = f" Connect its hosts to its new address: nvmeopf tenant show {moved.name}"
    return f"{moved.name} is on {moved.device}.{advice * has_left}"


@click.command()
@device_argument
@_force
@common_options
def drain_command(device: tuple[str, str], force: bool) -> None:
    """Move every tenant and snapshot off a device, and put nothing new on it.

    Each goes to the emptiest device of the same target that can take it, or else to another target.
    """
    opf = backend()
    with watching(lambda: every(partial(opf.tenants.page, target=device[0])), force=force):
        done = opf.moves.drain(*device, Drain(force=force))
    hosts = cut_off([host for each in done.moved for host in each.disconnected or ()])
    moved = [_whereabouts(each, device[0]) for each in done.moved]
    show(done, *hosts, *moved, f"{done.device} is empty.")


@click.command()
@device_argument
@common_options
def undrain_command(device: tuple[str, str]) -> None:
    """Let a drained device take volumes again."""
    show(backend().moves.undrain(*device), f"{'/'.join(device)} takes volumes again.")
