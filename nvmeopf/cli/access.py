"""nvmeopf token and nvmeopf audit"""

import json

import click

from nvmeopf.cli.backend import backend, server_options
from nvmeopf.cli.output import json_option, notify, print_json, print_table, table
from nvmeopf.schema.access import NewToken
from nvmeopf.schema.base import MAX_PAGE, every
from nvmeopf.validation import parse

_TIME = "%Y-%m-%d %H:%M:%S"


@click.group("token")
@server_options
def token_group() -> None:
    """Issue and revoke the REST API's tokens."""


@token_group.command()
@click.argument("name")
@click.option("--role", metavar="admin|tenant", required=True)
@click.option("--tenant", help="Whom a tenant token speaks for. Default: NAME.")
@json_option
@server_options
def create(as_json: bool, **options: str | None) -> None:
    """Print a new token. It cannot be shown again."""
    new = parse(NewToken, options)
    issued = backend().tokens.create(new)
    if as_json:
        print_json(issued)
    else:
        click.echo(issued.token)
        notify("Keep it now: only its hash is stored.")


@token_group.command("list")
@json_option
@server_options
def list_command(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    tokens = list(every(backend().tokens.page))
    if as_json:
        print_json(tokens)
    else:
        rows = [[each.name, each.role, each.tenant, f"{each.created:{_TIME}}"] for each in tokens]
        print_table(table(["Token", "Role", "Tenant", "Created (UTC)"], rows))


@token_group.command()
@click.argument("name")
@json_option
@server_options
def revoke(name: str, as_json: bool) -> None:
    """Refuse the token NAME from now on."""
    backend().tokens.revoke(name)
    click.echo(json.dumps({"revoked": name}) if as_json else f"Revoked {name}.")


@click.command()
@click.option("--limit", type=click.IntRange(1, MAX_PAGE), default=50, show_default=True)
@click.option("--before", metavar="ID", type=click.IntRange(1), help="Start below this entry.")
@json_option
@server_options
def audit(limit: int, before: int | None, as_json: bool) -> None:
    """Show who asked for which change, newest first."""
    entries = backend().audit.page(str(before) if before else None, limit).items
    if as_json:
        print_json(entries)
    else:
        rows = [
            [each.id, f"{each.time:{_TIME}}", each.actor, each.action, each.subject, each.outcome]
            for each in entries
        ]
        print_table(table(["ID", "Time (UTC)", "Who", "Action", "On", "Outcome"], rows, (0,)))
