"""How a Linux host logs in to a tenant: as which of its hosts, and with which keys."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nvmeopf.errors import ConflictError, InputError
from nvmeopf.nodes.base import BaseNode
from nvmeopf.schema.base import Page
from nvmeopf.schema.hosts import Host
from nvmeopf.schema.keys import KEY_KINDS, HostKey, read_key
from nvmeopf.schema.tenants import Tenant
from nvmeopf.system.linux import kernel_host
from nvmeopf.system.linux.fabrics import FOR_EVER, Login
from nvmeopf.validation import quote

# Gets the keys of the tenant with that name.
Fetch = Callable[[str], Page[HostKey]]


def _host(tenant: Tenant, wanted: str | None, machine: BaseNode | None) -> Host:
    tenant.require_hosts_shown()
    hosts = {host.hostnqn: host for host in tenant.hosts}
    if not hosts:
        fix = f"nvmeopf tenant set {tenant.name} --add-host new"
        raise InputError(f"{tenant.name} has no hosts; run {fix}")
    if wanted is not None:
        # As `tenant show` prints it, it has the ID too.
        if host := hosts.get(wanted.partition(",")[0]):
            return host
        raise InputError(f"{tenant.name} has {', '.join(hosts)}, not {quote(wanted)}", "--host")
    if len(hosts) == 1:
        return tenant.hosts[0]
    own = machine.call(kernel_host.identities, tenant.connect.subnqn) if machine else []
    for hostnqn in own:
        if hostnqn in hosts:
            return hosts[hostnqn]
    raise InputError(f"{tenant.name} has several hosts; choose with --host: {', '.join(hosts)}")


def _keys(
    tenant: Tenant, hostnqn: str, files: Mapping[str, Path | None], fetch: Fetch
) -> dict[str, str]:
    """Those in the files. If the host needs more, the store has the rest."""
    needed = tenant.needed_keys(hostnqn)
    for kind in needed:
        if str(files[kind]) == str(Path(os.environ.get(KEY_KINDS[kind][1], ""))):
            tenant.check_key_variable(kind)
    keys = {
        kind: read_key(kind, file, f"--{kind.replace('_', '-')}-file")
        for kind, file in files.items()
        if file and kind in tenant.usable_keys(hostnqn)
    }
    if not needed <= keys.keys():
        stored = (each.present() for each in fetch(tenant.name).items if each.hostnqn == hostnqn)
        keys = next(stored, {}) | keys
    if not needed <= keys.keys():
        fix = f"nvmeopf tenant set {tenant.name} --renew-key {hostnqn}"
        raise ConflictError(f"the store lacks the key of {hostnqn}: name its file, or run {fix}")
    return keys


def login_for(
    tenant: Tenant,
    machine: BaseNode | None,
    fetch: Fetch,
    host: str | None,
    give_up_after: int | None,
    **options: Any,
) -> Login:
    """As `host`. Without it, as the tenant's only host, or else as the one that `machine` is.

    `options` are the file of each kind of key, or None, and further fields of `Login`.
    """
    at, chosen = tenant.connect, _host(tenant, host, machine)
    files = {kind: options.pop(f"{kind}_file") for kind in KEY_KINDS}
    options |= _keys(tenant, chosen.hostnqn, files, fetch)
    identity = at.address, at.port, at.subnqn, chosen.hostnqn, str(chosen.hostid)
    return Login(*identity, tos=at.tos, ctrl_loss_tmo=give_up_after or FOR_EVER, **options)
