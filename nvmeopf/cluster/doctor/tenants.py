"""Tenants whose data a stranger could reach, or whose own hosts soon cannot."""

from collections.abc import Iterator

from nvmeopf.cluster.doctor.findings import About
from nvmeopf.reconciler.records import TenantSettings
from nvmeopf.schema.hosts import Host
from nvmeopf.schema.status import Finding
from nvmeopf.store import queries
from nvmeopf.store.context import Context
from nvmeopf.store.inventory import inventory
from nvmeopf.store.tables import TenantRow


def _is_made_up(host: Host, row: TenantRow) -> bool:
    """Whether its NQN is one of our random ones, as far as the store can tell."""
    is_random = host == Host.generate(host.hostid) and host.hostid.version == 4
    return is_random and str(host.hostid) not in str(row.request)


def guessable_hosts(context: Context) -> Iterator[Finding]:
    targets = inventory(context).targets
    for row in context.database.read(queries.visible(context).order_by(TenantRow.name)):
        settings = TenantSettings.of(row)
        if row.auth != "none" or not settings.is_open_to_strangers(
            targets[row.target_name].node.address
        ):
            continue
        keyless = (host for host in settings.hosts if host.hostnqn not in row.key_ids)
        if names := [host.hostnqn for host in keyless if not _is_made_up(host, row)]:
            yield About(f"tenant {row.name}").warning(
                f"anybody on the network who guesses the NQN {' or '.join(names)} gets its data",
                f"nvmeopf tenant set {row.name} --auth dhchap, or --tls or --allow NETWORK",
            )


def lost_keys(context: Context) -> Iterator[Finding]:
    for row in context.database.read(queries.visible(context).order_by(TenantRow.name)):
        ids = [*row.key_ids.items(), *row.tls_key_ids.items()]
        for hostnqn in () if row.problem else {nqn for nqn, each in ids if each not in row.keys}:
            yield About(f"tenant {row.name}").warning(
                f"the store lacks the key of {hostnqn}, which its target's next start shuts out",
                f"nvmeopf tenant set {row.name} --renew-key {hostnqn}",
            )
