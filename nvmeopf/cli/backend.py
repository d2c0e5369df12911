"""Chooses what a command talks to: the home on this machine, or a server."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

import nvmeopf
from nvmeopf.cli.output import notify
from nvmeopf.errors import InputError

if TYPE_CHECKING:
    from nvmeopf import Client, Service

_Command = TypeVar("_Command", bound=Callable[..., Any])

_OPTIONS = {
    "server": ("URL", "Use this server, and not the home on this machine."),
    "token": (
        "TOKEN",
        "For the server. Other users can see a command line, so prefer the variable.",
    ),
    "ca-file": ("FILE", "The authority of the server's certificate."),
    "client-cert": ("FILE", "A certificate and key, for a server that asks for them."),
}


def _variable(name: str) -> str:
    return f"NVMEOPF_{name.upper().replace('-', '_')}"


def _remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value == "":
        raise click.BadParameter("must not be empty")
    if value:
        context.meta[_variable(option.name or "")] = value


def server_options(command: _Command) -> _Command:
    """They may stand before the command or after it."""
    for name, (metavar, meaning) in reversed(_OPTIONS.items()):
        command = click.option(
            f"--{name}",
            metavar=metavar,
            help=f"{meaning} [{_variable(name)}]",
            expose_value=False,
            callback=_remember,
        )(command)
    return command


def is_given(name: str) -> bool:
    """On the command line, and not only in the environment."""
    return _variable(name) in click.get_current_context().meta


def setting(name: str) -> str | None:
    given: str | None = click.get_current_context().meta.get(_variable(name))
    return given or os.environ.get(_variable(name))


def backend(*, require_store: bool = True) -> "Client | Service":
    context = click.get_current_context()
    if url := setting("server"):
        ca_file, certificate = (setting(name) for name in ("ca-file", "client-cert"))
        client = nvmeopf.Client(
            url,
            setting("token"),
            ca_file=Path(ca_file) if ca_file else None,
            certificate=Path(certificate) if certificate else None,
        )
        return context.with_resource(client)
    if is_given("token"):
        raise InputError("needs --server; without one you are the home's admin", "--token")
    return context.with_resource(nvmeopf.Service(notify=notify, require_store=require_store))
