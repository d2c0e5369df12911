"""Prints docs/reference/commands.md from the commands' own help texts. `make docs` runs it."""

import inspect
from collections.abc import Iterable, Iterator

import click

from nvmeopf.cli.main import cli
from nvmeopf.cli.options import SERVER_OPTIONS

_INTRODUCTION = """\
# Commands

<!-- Do not edit. Change the help texts in nvmeopf/cli/, and run make docs. -->

`nvmeopf COMMAND --help` prints the same as this page, and `nvmeopf --version` prints the version.
Commands work on this machine's home, the folder that holds nvmeopf's state: `$NVMEOPF_HOME`, or
else `~/.local/state/nvmeopf`. A command exits with 0 if it succeeds, with 2 if its input is wrong,
and with 1 if it fails otherwise. `exec` exits with its program's status.
"""
_SERVER = """\
## Server options

A command that takes these can work through a [server](rest.md). They may stand before
its name or after it.
"""


def _table(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    cells = (f"| {left} | {right} |" for left, right in rows)
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *cells, ""])


def _option_row(option: click.Option, context: click.Context) -> tuple[str, str]:
    names, _ = option.get_help_record(context) or ("", "")
    extra, sentences = option.get_help_extra(context), [option.help or ""]
    if "default" in extra:
        sentences.append(f"Default: `{extra['default']}`.")
    if "range" in extra:
        sentences.append(f"Range: `{extra['range']}`.")
    sentences += ["Required."] * option.required + ["It may be repeated."] * option.multiple
    return f"`{names}`".replace("|", r"\|"), " ".join(sentences).replace("|", r"\|")


def _options(context: click.Context, *, of_server: bool) -> list[tuple[str, str]]:
    options = (each for each in context.command.params if isinstance(each, click.Option))
    chosen = (each for each in options if (each.opts[0][2:] in SERVER_OPTIONS) == of_server)
    return [_option_row(option, context) for option in chosen]


def contexts(parent: click.Context) -> Iterator[click.Context]:
    """One for each command below `parent`, with a group before its commands."""
    if isinstance(group := parent.command, click.Group):
        for name in group.list_commands(parent):
            context = click.Context(group.get_command(parent, name) or group, parent, name)
            yield from (context, *contexts(context))


def _section(context: click.Context) -> Iterator[str]:
    command, path = context.command, context.command_path
    yield f"{'#' * len(path.split())} {path}\n"
    yield f"```\n{path} {' '.join(command.collect_usage_pieces(context))}\n```\n"
    yield inspect.cleandoc(command.help or "") + "\n"
    if options := _options(context, of_server=False):
        yield _table("Option", options)
    if not isinstance(command, click.Group) and _options(context, of_server=True):
        yield "It takes the [server options](#server-options).\n"


def page() -> str:
    root = click.Context(cli, info_name="nvmeopf", **cli.context_settings)
    commands = list(contexts(root))
    index = (
        (f"[`{each.info_name}`](#nvmeopf-{each.info_name})", each.command.get_short_help_str(200))
        for each in commands
        if each.parent is root
    )
    parts = [_INTRODUCTION, _table("Command", index), _SERVER]
    parts.append(_table("Option", _options(root, of_server=True)))
    return "\n".join(parts + [part for each in commands for part in _section(each)])


if __name__ == "__main__":
    print(page(), end="")
