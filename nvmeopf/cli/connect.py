"""nvmeopf tenant connect, and disconnect"""

import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from nvmeopf.cli.options import Command, backend, common_options, setting
from nvmeopf.cli.output import notify, show
from nvmeopf.errors import (
    AuthenticationError,
    ForbiddenError,
    InputError,
    NodeError,
    NotFoundError,
    ServerError,
)
from nvmeopf.nodes.base import LOCAL, BaseNode
from nvmeopf.nodes.fleet import Fleet
from nvmeopf.schema.cluster import check_destination
from nvmeopf.schema.fields import SUBNQN_PREFIX
from nvmeopf.schema.keys import KEY_KINDS
from nvmeopf.schema.tenants import Tenant
from nvmeopf.system.linux import kernel_host
from nvmeopf.system.linux.connect_script import script
from nvmeopf.system.linux.fabrics import Login
from nvmeopf.tenants.login import login_for


def _where(command: Command) -> Command:
    node = click.option("--node", metavar="NODE", help="Do it on this node of the cluster.")
    ssh = click.option(
        "--ssh", metavar="[USER@]HOST[:PORT]", help="Do it on that machine, over SSH."
    )
    return node(ssh(command))


def _key_file(kind: str, what: str) -> Callable[[Command], Command]:
    variable = KEY_KINDS[kind][1]
    return click.option(
        f"--{kind.replace('_', '-')}-file",
        envvar=variable,
        type=click.Path(path_type=Path, readable=False),
        help=f"A local file with {what}. Default: ${variable}, or else the store's.",
    )


def _destination_of(node: str) -> str | None:
    try:
        ssh = backend().cluster.node(node).ssh
    except ForbiddenError:
        raise ForbiddenError("only an admin's token sees the nodes; use --ssh", "--node") from None
    if not ssh and setting("server"):
        raise InputError(
            f"{node} is the server's own machine; use --ssh, or run it there", "--node"
        )
    return ssh


def _machine(node: str | None, ssh: str | None) -> BaseNode:
    if node is not None and ssh is not None:
        raise InputError("give --node or --ssh, not both")
    if node is not None:
        ssh = _destination_of(node)
    if ssh is None:
        return LOCAL
    check_destination(ssh, "--ssh")
    return click.get_current_context().with_resource(Fleet()).node(node or ssh, ssh)


def _require_root(machine: BaseNode, way: str) -> None:
    """`way` says how to get it, since plain sudo would look for the tenant in root's home."""
    if machine.is_local and os.geteuid() != 0:
        raise NodeError(f"this needs root; {way}")


def _script(tenant: Tenant, login: Login, *, persist: bool) -> dict[str, Any]:
    if login.is_loopback:
        notify(f"The target listens on {login.address}, so this works only on its own machine.")
    if login.secrets():
        notify("The script holds the host's keys. Pipe it to sh, or keep it from other users.")
    path = Path(f"/dev/disk/by-id/nvme-uuid.{tenant.uuid}")
    return {"path": path, "script": script(login, path, persist=persist)}


@click.command()
@click.argument("name")
@_where
@click.option("--host", metavar="NQN", help="Which of the tenant's hosts to connect as.")
@_key_file("key", "the host's DH-HMAC-CHAP key")
@_key_file("ctrl_key", "the key that the target must prove")
@_key_file("tls_key", "the host's TLS key")
@click.option("--header-digest", is_flag=True, help="Check each PDU's header by CRC-32C.")
@click.option("--data-digest", is_flag=True, help="Check each PDU's data by CRC-32C.")
@click.option(
    "--give-up-after",
    metavar="SECONDS",
    type=click.IntRange(1, 10**6),
    help="After so long without the target, fail I/O and remove the device. Default: never.",
)
@click.option("--persist", is_flag=True, help="Connect at each boot too.")
@click.option("--script", "as_script", is_flag=True, help="Only print a shell script that does it.")
@common_options
def connect_command(
    name: str, node: str | None, ssh: str | None, as_script: bool, persist: bool, **settings: Any
) -> None:
    """Attach the volume of the tenant NAME to a Linux host, and print its block device.

    The host is this machine, unless --node or --ssh names another. It needs root there.
    """
    if as_script and (node, ssh) != (None, None):
        raise InputError("runs nothing, so it takes no --node or --ssh", "--script")
    machine = None if as_script else _machine(node, ssh)
    tenant = backend().tenants.get(name)
    login = login_for(tenant, machine, backend().tenants.keys, **settings)
    facts = {"tenant": tenant.name, "subnqn": login.subnqn, "hostnqn": login.hostnqn}
    if not machine:
        made = _script(tenant, login, persist=persist)
        return show(facts | made, made["script"].rstrip("\n"))
    _require_root(machine, f"run nvmeopf tenant connect {tenant.name} --script | sudo sh")
    done = machine.call(kernel_host.connect, asdict(login), persist=persist)
    if done.was_connected:
        notify(f"{tenant.name} was connected already, and that connection keeps its settings.")
    return show(facts | asdict(done), str(done.path))


def _with_same_name(machine: BaseNode, name: str) -> list[str]:
    """The host's subsystems of that name: a removed tenant's, or one of another cluster."""
    found = machine.call(kernel_host.subsystems)
    return [subnqn for subnqn in found if subnqn.startswith(f"{SUBNQN_PREFIX}{name}:")]


def _hint(others: list[str]) -> str:
    return f"the host still has {', '.join(others)}; to disconnect that, give it for the name"


def _subnqn(machine: BaseNode, name: str) -> str:
    if name.startswith(SUBNQN_PREFIX):
        return name
    try:
        return backend().tenants.get(name).connect.subnqn
    except (NotFoundError, AuthenticationError, ServerError) as error:
        if others := _with_same_name(machine, name):
            raise type(error)(f"{error}; {_hint(others)}") from None
        raise


@click.command()
@click.argument("name")
@_where
@click.option("--force", is_flag=True, help="Even if it is in use, which LOSES unwritten data.")
@common_options
def disconnect_command(name: str, node: str | None, ssh: str | None, force: bool) -> None:
    """Detach the volume of the tenant NAME from a Linux host, now and at boot. Its data stays.

    NAME may also be its subsystem's NQN, which works even when the tenant is gone.
    """
    machine = _machine(node, ssh)
    subnqn = _subnqn(machine, name)
    _require_root(machine, f"run sudo nvmeopf tenant disconnect {subnqn}")
    done = machine.call(kernel_host.disconnect, subnqn, force=force)
    if others := _with_same_name(machine, name):
        notify(f"Of another tenant named {name}, {_hint(others)}.")
    changed = done.was_connected or done.was_persistent
    plain = f"Disconnected {name}." if changed else f"{name} was not connected."
    show({"subnqn": subnqn, **asdict(done)}, plain)
