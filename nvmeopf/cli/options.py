"""The options that commands share, and the Service or Client that those options choose."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import click

import nvmeopf
from nvmeopf.cli.output import notify
from nvmeopf.errors import InputError
from nvmeopf.validation import quote

Command = TypeVar("Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
SERVER_OPTIONS = {
    "server": ("URL", "Work through the REST API at this URL, and not on this machine's home."),
    "token": (
        "TOKEN",
        "The API token. Other users can see a command line, so prefer the variable.",
    ),
    "ca-file": ("FILE", "Trust this certificate authority for the server's certificate."),
    "client-cert": ("FILE", "A client certificate with its key, if the server asks for one."),
}


class LazyGroup(click.Group):
    """Imports a command's module only when that command is used.

    `modules` has the commands of each module of this package. A command NAME is `NAME_command`.
    """

    def __init__(self, *arguments: Any, modules: dict[str, list[str]], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._modules = {name: module for module, names in modules.items() for name in names}
        # Click lists these names, and suggests them after a mistyped one.
        self.commands.update({name: click.Command(name) for name in self._modules})

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if module := self._modules.get(name):
            self.add_command(getattr(import_module(f"nvmeopf.cli.{module}"), f"{name}_command"))
        return super().get_command(context, name)


def _remember(context: click.Context, option: click.Parameter, value: str | bool | None) -> None:
    if value == "":
        raise click.BadParameter("must not be empty")
    if value:
        context.meta[f"nvmeopf.{option.opts[0].removeprefix('--')}"] = value


def _variable(name: str) -> str:
    return f"NVMEOPF_{name.upper().replace('-', '_')}"


# A command gets no argument for such an option: `show` and `backend` read it from click's context.
_SHARED: dict[str, Any] = {"expose_value": False, "callback": _remember}

json_option = click.option("--json", is_flag=True, help="Print the result as JSON.", **_SHARED)
yes_option = click.option("--yes", is_flag=True, help="Do not ask for confirmation.")


def _split_device(
    _context: click.Context, _argument: click.Parameter, text: str
) -> tuple[str, str]:
    target, slash, name = text.partition("/")
    if not slash:
        raise InputError(f"write the device as TARGET/DEVICE, not {quote(text)}")
    return target, name


device_argument = click.argument("device", metavar="TARGET/DEVICE", callback=_split_device)


def server_options(command: Command) -> Command:
    """They may stand before the command's name or after it."""
    for name, (metavar, meaning) in reversed(SERVER_OPTIONS.items()):
        text = f"{meaning} Default: ${_variable(name)}."
        command = click.option(f"--{name}", metavar=metavar, help=text, **_SHARED)(command)
    return command


def common_options(command: Command) -> Command:
    return json_option(server_options(command))


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Without the options that were left out, so that a model's defaults apply."""
    return {key: value for key, value in options.items() if value not in (None, ())}


def is_given(name: str) -> bool:
    """Whether a server option is on the command line, and not only in the environment."""
    return f"nvmeopf.{name}" in click.get_current_context().meta


def setting(name: str) -> str | None:
    """A server option, from the command line or else the environment."""
    value: str | None = click.get_current_context().meta.get(f"nvmeopf.{name}")
    return value or os.environ.get(_variable(name))


def backend(*, require_store: bool = True) -> "nvmeopf.Client | nvmeopf.Service":
    """What the command works on. It is closed when the command ends."""
    context = click.get_current_context()
    if url := setting("server"):
        files = (setting("ca-file"), setting("client-cert"))
        ca_file, certificate = (Path(file) if file else None for file in files)
        client = nvmeopf.Client(url, setting("token"), ca_file=ca_file, certificate=certificate)
        return context.with_resource(client)
    if is_given("token"):
        raise InputError("needs --server; without one you are the home's admin", "--token")
    return context.with_resource(nvmeopf.Service(notify=notify, require_store=require_store))
