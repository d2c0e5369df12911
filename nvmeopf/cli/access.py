"""nvmeopf serve, token and audit: the REST API, who may use it, and what they did."""

import signal
import sys
from pathlib import Path
from typing import Any

import click

from nvmeopf.cli.options import backend, common_options, given, server_options
from nvmeopf.cli.output import TIME, TextTable, notify, show, wants_json
from nvmeopf.schema.access import AuditFilter, NewToken
from nvmeopf.schema.base import MAX_PAGE, every
from nvmeopf.units import parse_period, parse_size
from nvmeopf.validation import parse

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--host", metavar="ADDRESS", default="127.0.0.1", help="The address to listen on.")
@click.option(
    "--port", metavar="N", type=click.IntRange(0, 65535), default=8420, help="Its TCP port."
)
@click.option(
    "--workers",
    metavar="N",
    type=click.IntRange(1, 64),
    default=1,
    help="How many processes answer requests.",
)
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=_FILE, help="The certificate's key, if it is in another file.")
@click.option("--tls-client-ca", type=_FILE, help="Require client certificates from this CA.")
@click.option(
    "--max-request-size",
    "max_request_bytes",
    type=parse_size,
    metavar="SIZE",
    default="256KiB",
    help="Refuse a request with a larger body.",
)
@click.option("--public-metrics", is_flag=True, help="Serve /metrics without a token.")
@click.option(
    "--device-folder",
    "device_folders",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    multiple=True,
    help="Let admin tokens add file devices here, as well as under the home's devices/.",
)
@click.option(
    "--allow-programs",
    is_flag=True,
    help="Let admin tokens' experiments run any program as this user, and read its files.",
)
@click.option(
    "--max-failed-logins",
    metavar="N",
    type=click.IntRange(1),
    default=20,
    help="After so many in a minute, an address's wrong tokens get the status 429.",
)
@click.option(
    "--audit-retention",
    type=parse_period,
    metavar="PERIOD",
    help="Delete the audit log's entries once they are this old, such as 365d. Default: never.",
)
def serve_command(host: str, port: int, workers: int, **options: Any) -> None:
    """Serve the REST API.

    While it runs, it also restarts targets and submitted runs that die. They keep running when the
    server stops.
    """
    from nvmeopf.api.dependencies import ServerSettings
    from nvmeopf.api.server import Tls, serve

    tls = Tls(*map(options.pop, ("tls_cert", "tls_key", "tls_client_ca")))
    # This is how a server ordinarily ends, and a supervisor reads any other status as failure.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    serve(host, port, workers=workers, tls=tls, settings=ServerSettings(**options))


@click.group()
@server_options
def token_command() -> None:
    """Issue and revoke tokens for the REST API."""


@token_command.command()
@click.argument("name")
@click.option(
    "--role",
    metavar="admin|viewer|tenant",
    required=True,
    help="An admin may do all. A viewer may only look, and sees no secret. A tenant token sees "
    "only its own tenant.",
)
@click.option(
    "--tenant", metavar="NAME", help="A tenant token's tenant. Default: the token's NAME."
)
@click.option(
    "--expires", metavar="PERIOD", help="How long it lasts, such as 90d. Default: for ever."
)
@click.option("--no-keys", is_flag=True, help="A tenant token may not fetch its hosts' keys.")
@common_options
def create(no_keys: bool, **options: str | None) -> None:
    """Create the token NAME, and print its secret. The secret cannot be shown again."""
    new = parse(NewToken, given(options | {"sees_keys": False if no_keys else None}))
    issued = backend().tokens.create(new)
    show(issued, issued.token)
    if not wants_json():
        notify("Keep it now: only its hash is stored.")


@token_command.command()
@common_options
def list_command() -> None:
    """List the tokens, without their secrets."""
    tokens = list(every(backend().tokens.page))
    rows = [
        [
            *(each.name, each.role, each.tenant, "yes" if each.sees_keys else "no"),
            *(time and f"{time:{TIME}}" for time in (each.created, each.expires, each.last_used)),
        ]
        for each in tokens
    ]
    headings = ["Token", "Role", "Tenant", "Keys", "Created (UTC)", "Expires", "Last used"]
    show(tokens, TextTable(headings, rows))


@token_command.command()
@click.argument("name")
@common_options
def revoke(name: str) -> None:
    """Refuse the token NAME from now on, and say which credentials it could have seen."""
    done = backend().tokens.revoke(name)
    lines = [f"  {each.credential}\n      {each.fix}" for each in done.exposed]
    heading = ["It could have seen these, which still work. To replace each:"] * bool(lines)
    show(done, f"Revoked {name}.", *heading, *lines, indent=None)


@click.command()
@click.option(
    "--limit", metavar="N", type=click.IntRange(1, MAX_PAGE), default=50, help="How many to show."
)
@click.option("--before", metavar="ID", type=click.IntRange(1), help="Show only older entries.")
@click.option("--actor", metavar="WHO", help="Only those of token:NAME, user:LOGIN or reconciler.")
@click.option("--source", metavar="ADDRESS", help="Only requests from this address.")
@click.option("--action", metavar="ACTION", help="Only an action such as tenant.update, or tenant.")
@click.option("--subject", metavar="NAME", help="Only those on this tenant, target or token.")
@click.option("--outcome", metavar="ok|refused|failed|unfinished", help="Only those that ended so.")
@click.option(
    "--since", metavar="TIME|AGE", help="From this time in UTC on, or this age, such as 7d."
)
@click.option("--until", metavar="TIME|AGE", help="Before this time, or this age.")
@common_options
def audit_command(limit: int, before: int | None, **filters: str | None) -> None:
    """Show the audit log: who asked for which change, newest first."""
    only = parse(AuditFilter, given(filters))
    entries = backend().audit.page(str(before) if before else None, limit, only).items
    rows = [
        [it.id, f"{it.time:{TIME}}", it.actor, it.source, it.action, it.subject, it.outcome]
        for it in entries
    ]
    headings = ["ID", "Time (UTC)", "Who", "From", "Action", "On", "Outcome"]
    show(entries, TextTable(headings, rows, [0]))
