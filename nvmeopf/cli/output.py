"""What commands print and ask: text and tables for people, and JSON for programs."""

import json
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from nvmeopf.errors import InputError, TargetError
from nvmeopf.units import MIB, format_duration, round_size

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from nvmeopf import Connection, HostKey, Page, Sharing
    from nvmeopf.schema.tenants import P99

TIME = "%Y-%m-%d %H:%M:%S"
# Of a table that is not printed on a terminal.
_WIDTH = 500
_MAX_HOSTS = 40


def notify(message: str) -> None:
    click.echo(message, err=True)


def plain_console(*, stderr: bool = False) -> "Console":
    """A console that prints users' text as it is."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


@dataclass
class TextTable:
    """`numbers` are the columns to align right. A cell of None is shown as a dash."""

    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    numbers: Collection[int] = ()
    title: str | None = None

    def __rich__(self) -> "Table":
        from rich.box import SIMPLE_HEAD
        from rich.table import Table

        made = Table(box=SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        made.title = self.title
        for index, heading in enumerate(self.headings):
            is_number = index in self.numbers
            made.add_column(heading, justify="right" if is_number else "left", overflow="fold")
        for row in self.rows:
            made.add_row(*("-" if cell is None else str(cell) for cell in row))
        return made


Line = str | TextTable


def wants_json() -> bool:
    return "nvmeopf.json" in click.get_current_context().meta


def _plain(value: object) -> object:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def show(data: object, *lines: Line, indent: int | None = 2) -> None:
    """Print a command's result: `data` if it was given --json, and otherwise `lines`."""
    for line in [json.dumps(data, indent=indent, default=_plain)] if wants_json() else lines:
        if isinstance(line, str):
            click.echo(line)
            continue
        console = plain_console()
        if not console.is_terminal:
            console.width = _WIDTH
        console.print(line, soft_wrap=False)


def labelled(facts: Iterable[tuple[str, object]], width: int) -> list[str]:
    return [f"{label:<{width}}{value}" for label, value in facts]


def at_most(count: int, lines: Sequence[str], indent: str = "") -> list[str]:
    more = [f"and {len(lines) - count} more"] if len(lines) > count else []
    return [indent + line for line in (*lines[:count], *more)]


def whole(value: float | None, unit: int = 1) -> str | None:
    return None if value is None else f"{value / unit:,.0f}"


def bandwidth(bytes_per_s: int) -> str | None:
    return f"{round_size(bytes_per_s)}/s" if bytes_per_s else None


def p99_target(tenant: "P99") -> str | None:
    """A tenant's p99 target, and whether the last second met it."""
    verdict = {True: " met", False: " missed", None: ""}[tenant.p99_met]
    return format_duration(tenant.p99_target_us) + verdict if tenant.p99_target_us else None


def sharing_table(devices: Sequence[tuple[str, "Sharing"]]) -> list[Line]:
    """What each device's fair scheduler sees, after a blank line. Nothing if there are none."""
    rows = [
        [
            name,
            each.state + " (held)" * each.held_for_target,
            whole(each.rate_bytes_per_s, MIB),
            f"{each.write_cost:.1f}",
            whole(each.read_latency_us),
            whole(each.write_latency_us),
            whole(each.read_headroom_bytes_per_s, MIB),
            whole(each.write_headroom_bytes_per_s, MIB),
        ]
        for name, each in devices
    ]
    headings = ["Device", "State", "Rate\nMiB/s", "Write\ncost", "Read\nµs", "Write\nµs"]
    headings += ["Read\nheadroom\nMiB/s", "Write\nheadroom\nMiB/s"]
    return ["", TextTable(headings, rows, numbers=range(2, 8))] if rows else []


def confirm(effect: str, details: Sequence[str] = ()) -> None:
    """Ask before a command that, say, "destroys a volume". Without a terminal, refuse it."""
    if not sys.stdin.isatty():
        raise InputError("\n".join([f"this {effect}; add --yes to go ahead", *details]))
    separator = "\n" if details else " "
    click.confirm(separator.join([f"This {effect}.", *details, "Go ahead?"]), abort=True, err=True)


def if_known(ask: Callable[[str], "Page[Connection]"], name: str) -> list["Connection"] | None:
    """The hosts that are connected to a tenant or a target, or None if the target cannot say."""
    with suppress(TargetError):
        return ask(name).items
    return None


def key_lines(hosts: Sequence["HostKey"]) -> list[str]:
    labels = {"key": "Host key", "ctrl_key": "Controller key", "tls_key": "TLS key"}
    lines = []
    for host in hosts:
        keys = ((f"    {labels[kind]}", key) for kind, key in host.present().items())
        lines += [host.hostnqn, *labelled(keys, 20)]
    return lines


def describe(connection: "Connection") -> str:
    queues = f"{connection.io_queues} I/O queue{'s' * (connection.io_queues != 1)}"
    return f"{connection.hostnqn} from {connection.address} ({queues})"


def cut_off(hosts: Sequence["Connection"] | None, *, is_done: bool = True) -> list[str]:
    """Lines that name the hosts which a command has cut off, or would."""
    if hosts is None:
        return ["The target could not say which hosts were connected."]
    lines = at_most(_MAX_HOSTS, [f"{each.tenant}: {describe(each)}" for each in hosts], "  ")
    return ["Cut off:" if is_done else "It cuts off these hosts:", *lines] if lines else []


def confirm_cut_off(effect: str, ask: Callable[[], Sequence["Connection"] | None]) -> None:
    """Ask if it cuts off any host and a person is there to answer. A script goes ahead."""
    if sys.stdin.isatty() and sys.stderr.isatty() and (hosts := ask()):
        confirm(effect, cut_off(hosts, is_done=False))
