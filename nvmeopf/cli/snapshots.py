"""nvmeopf snapshot"""

from functools import partial

import click

from nvmeopf.cli import output
from nvmeopf.cli.options import backend, common_options, given, server_options, yes_option
from nvmeopf.cli.output import TIME, TextTable, show
from nvmeopf.cli.progress import watching
from nvmeopf.schema.base import every
from nvmeopf.schema.copies import NewSnapshot
from nvmeopf.units import format_size
from nvmeopf.validation import parse


@click.group()
@server_options
def snapshot_command() -> None:
    """Take, restore and remove snapshots.

    A snapshot is a whole copy of a tenant's volume as it was at one instant.
    """


@snapshot_command.command()
@click.argument("tenant")
@click.argument("name")
@click.option(
    "--device",
    metavar="[TARGET/]DEVICE",
    help="A device of the tenant's target. Default: the tenant's own if it has room, or another.",
)
@common_options
def create(tenant: str, **options: str | None) -> None:
    """Take the snapshot NAME of TENANT, whose hosts go on. It returns when that is ready."""
    new, opf = parse(NewSnapshot, given(options)), backend()
    with watching(lambda: [opf.tenants.get(tenant)]):
        made = opf.snapshots.create(tenant, new)
    show(made, f"The snapshot {tenant}@{made.name} is ready on {made.target}/{made.device}.")


@snapshot_command.command()
@click.argument("tenant", required=False)
@common_options
def list_command(tenant: str | None) -> None:
    """List the snapshots of TENANT, or of every tenant."""
    opf = backend()
    tenants = [each.name for each in every(opf.tenants.page)] if tenant is None else [tenant]
    found = [each for name in tenants for each in every(partial(opf.snapshots.page, name))]
    found.sort(key=lambda each: (each.tenant, each.created))
    rows = [
        [
            *(each.tenant, each.name, each.state, f"{each.target}/{each.device}"),
            *(format_size(each.size_bytes), f"{each.created:{TIME}}"),
        ]
        for each in found
    ]
    headings = ["Tenant", "Snapshot", "State", "Device", "Size", "Taken (UTC)"]
    show(found, TextTable(headings, rows, numbers=[4]))


@snapshot_command.command()
@click.argument("tenant")
@click.argument("name")
@yes_option
@common_options
def restore(tenant: str, name: str, yes: bool) -> None:
    """REPLACE the data of TENANT with its snapshot NAME. No host may be connected."""
    opf = backend()
    if not yes:
        taken = f"{opf.snapshots.get(tenant, name).created:{TIME}} UTC"
        output.confirm(f"destroys all that {tenant} has written since {taken}")
    with watching(lambda: [opf.tenants.get(tenant)]):
        restored = opf.snapshots.restore(tenant, name)
    show(restored, f"Restored {tenant} from {name}. Its hosts can connect again.")


@snapshot_command.command()
@click.argument("tenant")
@click.argument("name")
@yes_option
@common_options
def rm(tenant: str, name: str, yes: bool) -> None:
    """DESTROY the snapshot NAME of TENANT."""
    snapshots = backend().snapshots
    if not yes:
        output.confirm(f"destroys the snapshot {tenant}@{snapshots.get(tenant, name).name}")
    snapshots.delete(tenant, name)
    show({"removed": f"{tenant}@{name}"}, f"Removed {tenant}@{name}.", indent=None)
