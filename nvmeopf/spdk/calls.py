"""The calls that take a target from what it has to what a device or a tenant should have.

They are in an order that is safe to stop at any point: a host gets in only once its policy is set.
"""

from collections.abc import Collection

from nvmeopf.schema.calibration import Calibration
from nvmeopf.schema.fields import BLOCK_SIZE, Scheduler
from nvmeopf.schema.keys import HostKey
from nvmeopf.spdk.desired import DesiredTenant, Policy
from nvmeopf.spdk.live import Live, Record
from nvmeopf.spdk.rpc import Call, given

# What opf_scheduler_list shows for a setting that was left out. As in docs/reference/rpc.md.
_UNCALIBRATED: Record = {
    "min_latency_us": 0,
    "max_latency_us": 0,
    "command_cost": None,
    "worst_write_cost_percent": None,
    "capacity_bytes_per_s": 0,
    "read_bytes_per_s": [],
    "write_bytes_per_s": [],
}


def set_scheduler(
    device: str, scheduler: Scheduler, calibration: Calibration | None, live: Live
) -> list[Call]:
    known = calibration or Calibration()
    settings = {
        "scheduler": scheduler,
        **given(known.model_dump(mode="json", include=set(_UNCALIBRATED))),
    }
    if known.worst_write_cost:
        settings["worst_write_cost_percent"] = round(known.worst_write_cost * 100)
    wanted = _UNCALIBRATED | settings
    if wanted.items() <= live.schedulers.get(device, {}).items():
        return []
    return [("opf_scheduler_set", {"bdev": device, **settings})]


def restore_scheduler(device: str, earlier: Live) -> list[Call]:
    if not (found := earlier.schedulers.get(device)):
        return []
    changed = {key: found[key] for key, default in _UNCALIBRATED.items() if found[key] != default}
    return [("opf_scheduler_set", {"bdev": device, "scheduler": found["scheduler"], **changed})]


def create_volume(tenant: DesiredTenant) -> Call:
    where = {"bdev": tenant.device, "name": tenant.volume, "uuid": str(tenant.uuid)}
    shape = {
        "size": tenant.size,
        "block_size": tenant.block_size if tenant.block_size != BLOCK_SIZE else None,
        "incomplete": tenant.is_incomplete or None,
    }
    return "opf_volume_create", {**where, **shape, "note": tenant.note}


def update_volume(tenant: DesiredTenant, volume: Record) -> list[Call]:
    size = max(tenant.size, volume["size"])
    if (size, tenant.note) == (volume["size"], volume["note"]):
        return []
    where = {"bdev": tenant.device, "name": tenant.volume}
    return [("opf_volume_update", {**where, "size": size, "note": tenant.note})]


def delete_volume(tenant: DesiredTenant) -> Call:
    return "opf_volume_delete", {"bdev": tenant.device, "name": tenant.volume}


def set_policy(subnqn: str, policy: Policy, live: Live) -> list[Call]:
    settings = given(policy.model_dump(mode="json"))
    settings["class"] = settings.pop("tenant_class")
    current = live.policies.get(subnqn, {})
    # A target lists it only if it is set, and one that awaits its upgrade would refuse it.
    if not policy.ivshmem and "ivshmem" not in current:
        del settings["ivshmem"]
    if settings.items() <= current.items():
        return []
    return [("opf_tenant_set", {"subnqn": subnqn, **settings})]


def listen(subnqn: str, address: dict[str, str], *, secure_channel: bool = False) -> Call:
    where = {"nqn": subnqn, "listen_address": address}
    return "nvmf_subsystem_add_listener", where | {"secure_channel": secure_channel or None}


def evict(subnqn: str | None) -> Call:
    """Returns once hosts that are no longer allowed have no connection and no I/O left."""
    return "opf_evict", {"subnqn": subnqn}


def _create_subsystem(tenant: DesiredTenant) -> Call:
    identity = {"serial_number": tenant.serial, "model_number": "nvmeopf"}
    return "nvmf_create_subsystem", {"nqn": tenant.subnqn, **identity, "max_namespaces": 1}


def _set_namespace(tenant: DesiredTenant, subsystem: Record) -> list[Call]:
    present = [namespace["bdev_name"] for namespace in subsystem.get("namespaces", ())]
    if present == [tenant.volume]:
        return []
    # Linux rejects a namespace whose identity changes, and SPDK would make up a new one each time.
    namespace = {"bdev_name": tenant.volume, "uuid": str(tenant.uuid), "nguid": tenant.uuid.hex}
    remove: Call = ("nvmf_subsystem_remove_ns", {"nqn": tenant.subnqn, "nsid": 1})
    add: Call = ("nvmf_subsystem_add_ns", {"nqn": tenant.subnqn, "namespace": namespace})
    return [remove, add] if present else [add]


_NO_KEYS = "", ""


def _key_ids(tenant: DesiredTenant, hostnqn: str) -> tuple[str, str]:
    return tenant.key_ids.get(hostnqn, ""), tenant.tls_key_ids.get(hostnqn, "")


def admitted_hosts(tenant: DesiredTenant, live: Live) -> list[str]:
    """The hosts to allow. It omits any that needs a key which neither we nor the target have."""
    on_target = live.key_ids.get(tenant.subnqn, {})

    def has_its_keys(hostnqn: str) -> bool:
        key_id, tls_key_id = ids = _key_ids(tenant, hostnqn)
        if (tenant.auth == "dhchap" and not key_id) or (tenant.tls and not tls_key_id):
            return False
        return ids == on_target.get(hostnqn) or set(filter(None, ids)) <= tenant.keys.keys()

    hosts = [each.hostnqn for each in tenant.hosts if not live.release.why_not_host(each.hostnqn)]
    return list(filter(has_its_keys, hosts))


def _set_keys(subnqn: str, keys: HostKey) -> Call:
    """If they differ from those that the target has, it cuts the host off."""
    texts = {"dhchap_key": keys.key, "dhchap_ctrl_key": keys.ctrl_key, "tls_key": keys.tls_key}
    return "opf_host_set_keys", {"subnqn": subnqn, "hostnqn": keys.hostnqn, **texts}


def _forget_keys(subnqn: str, live: Live, kept: Collection[str] = ()) -> list[Call]:
    gone = (host for host in live.key_ids.get(subnqn, ()) if host not in kept)
    return [_set_keys(subnqn, HostKey(hostnqn=host)) for host in gone]


def _update_keys(tenant: DesiredTenant, hosts: list[str], live: Live) -> list[Call]:
    present = live.key_ids.get(tenant.subnqn, {})
    changed = (host for host in hosts if _key_ids(tenant, host) != present.get(host, _NO_KEYS))
    return [_set_keys(tenant.subnqn, tenant.keys_of(host)) for host in changed]


def _set_hosts(tenant: DesiredTenant, subsystem: Record, live: Live, *, is_opf: bool) -> list[Call]:
    """A host is allowed only while the target has its keys."""
    nqn, wanted = tenant.subnqn, admitted_hosts(tenant, live)
    present = [host["nqn"] for host in subsystem.get("hosts", ())]
    gone = (host for host in present if host not in wanted)
    calls: list[Call] = [("nvmf_subsystem_remove_host", {"nqn": nqn, "host": it}) for it in gone]
    if subsystem.get("allow_any_host"):
        calls.append(("nvmf_subsystem_allow_any_host", {"nqn": nqn, "allow_any_host": False}))
    if is_opf:
        calls += _forget_keys(nqn, live, wanted) + _update_keys(tenant, wanted, live)
    for host in (host for host in wanted if host not in present):
        # The stock transport takes a TLS key from SPDK's keyring.
        psk = None if is_opf else tenant.tls_key_ids.get(host)
        calls += [("opf_key_add", {"name": psk, "key": tenant.keys[psk]})] if psk else []
        calls.append(("nvmf_subsystem_add_host", {"nqn": nqn, "host": host, "psk": psk}))
    return calls


def export(tenant: DesiredTenant, address: dict[str, str], live: Live) -> list[Call]:
    """Offer the tenant's volume at `address`, to its hosts alone. Follow it with evict()."""
    subsystem, is_opf = live.subsystems.get(tenant.subnqn, {}), address["trtype"] == "OPF"
    calls = [] if subsystem else [_create_subsystem(tenant)]
    if is_opf:
        calls += set_policy(tenant.subnqn, tenant.policy, live)
    calls += _set_namespace(tenant, subsystem)
    calls += _set_hosts(tenant, subsystem, live, is_opf=is_opf)
    listeners = {(at["traddr"], at["trsvcid"]) for at in subsystem.get("listen_addresses", ())}
    if (address["traddr"], address["trsvcid"]) not in listeners:
        calls.append(listen(tenant.subnqn, address, secure_channel=tenant.tls and not is_opf))
    return calls


def withdraw(subnqn: str, live: Live) -> list[Call]:
    """Cut a subsystem's connections and forget it. Its volume stays."""
    calls: list[Call] = []
    if subnqn in live.subsystems:
        calls += [("nvmf_delete_subsystem", {"nqn": subnqn}), evict(subnqn)]
    calls += _forget_keys(subnqn, live)
    if subnqn in live.policies:
        calls.append(("opf_tenant_delete", {"subnqn": subnqn}))
    return calls
