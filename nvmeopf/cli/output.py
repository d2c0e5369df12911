"""Printing, for people and for programs."""

import json
import sys
from collections.abc import Collection, Iterable, Sequence

import click
from pydantic import BaseModel
from rich import box
from rich.console import Console, Group
from rich.table import Table

from nvmeopf.errors import InputError
from nvmeopf.schema.tenants import P99
from nvmeopf.units import format_duration

_UNBOUNDED = 500

yes_option = click.option("--yes", is_flag=True, help="Do not ask.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def notify(message: str) -> None:
    click.echo(message, err=True)


def confirm(effect: str, details: Sequence[str] = ()) -> None:
    """Ask before a command that, say, "destroys a volume". Without a terminal, refuse it."""
    if not sys.stdin.isatty():
        raise InputError("\n".join([f"this {effect}; add --yes to go ahead", *details]))
    separator = "\n" if details else " "
    click.confirm(separator.join([f"This {effect}.", *details, "Go ahead?"]), abort=True, err=True)


def plain_console(*, stderr: bool = False) -> Console:
    """One that prints users' text as it is."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def p99_target(tenant: P99) -> str | None:
    """With whether the last second met it."""
    verdict = {True: " met", False: " missed", None: ""}[tenant.p99_met]
    return format_duration(tenant.p99_target_us) + verdict if tenant.p99_target_us else None


def print_json(value: BaseModel | Sequence[BaseModel]) -> None:
    if isinstance(value, BaseModel):
        click.echo(value.model_dump_json(indent=2))
    else:
        click.echo(json.dumps([item.model_dump(mode="json") for item in value], indent=2))


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], numbers: Collection[int] = ()
) -> Table:
    """`numbers` are the columns to align right. None is shown as a dash."""
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        made.add_column(heading, justify="right" if index in numbers else "left", overflow="fold")
    for row in rows:
        made.add_row(*("-" if cell is None else str(cell) for cell in row))
    return made


def print_table(made: Table | Group) -> None:
    console = plain_console()
    if not console.is_terminal:
        console.width = _UNBOUNDED
    console.print(made, soft_wrap=False)
