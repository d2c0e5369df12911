"""Naming the hosts that a command cuts off, before it and after it."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

import click

from nvmeopf.cli.output import confirm
from nvmeopf.errors import TargetError
from nvmeopf.schema.base import Page
from nvmeopf.schema.hosts import Connection

_MAX_LISTED = 40


def if_known(ask: Callable[[str], Page[Connection]], name: str) -> list[Connection] | None:
    """None if the target cannot say."""
    with suppress(TargetError):
        return ask(name).items
    return None


def describe(connection: Connection) -> str:
    queues = f"{connection.io_queues} I/O queue{'s' * (connection.io_queues != 1)}"
    return f"{connection.hostnqn} from {connection.address} ({queues})"


def _listing(heading: str, hosts: Sequence[Connection] | None) -> list[str]:
    """Lines, or none if there are no such hosts."""
    if hosts is None:
        return ["The target could not say which hosts were connected."]
    lines = [f"  {each.tenant}: {describe(each)}" for each in hosts[:_MAX_LISTED]]
    if (more := len(hosts) - _MAX_LISTED) > 0:
        lines.append(f"  and {more} more")
    return [heading, *lines] if lines else []


def would_cut_off(hosts: Sequence[Connection] | None) -> list[str]:
    return _listing("It cuts off these hosts:", hosts)


def confirm_cut_off(effect: str, ask: Callable[[], Sequence[Connection] | None]) -> None:
    """Ask if it cuts off any host and a person is there to answer. A script goes ahead."""
    if sys.stdin.isatty() and sys.stderr.isatty() and (hosts := ask()):
        confirm(effect, would_cut_off(hosts))


def print_cut_off(hosts: Sequence[Connection] | None, then: str = "") -> None:
    if lines := _listing("Cut off:", hosts):
        click.echo("\n".join(lines) + then)
