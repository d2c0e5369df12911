"""Examines the home and all nodes at once, and gathers the findings."""

import shlex
import shutil
import stat
from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from nvmeopf.cluster import backup, layout, status
from nvmeopf.cluster.backup import lost_store
from nvmeopf.cluster.doctor import nodes
from nvmeopf.cluster.doctor.findings import About
from nvmeopf.cluster.doctor.nodes import ExaminedNode, node_findings
from nvmeopf.cluster.doctor.targets import condition, readiness
from nvmeopf.cluster.doctor.tenants import guessable_hosts, lost_keys
from nvmeopf.errors import BuildError, NodeError, StoreError, UnreachableError
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.paths import shipped
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.cluster import ClusterSpec
from nvmeopf.schema.status import Diagnosis, Finding, Severity
from nvmeopf.spdk.build import require_packages
from nvmeopf.store.context import Context
from nvmeopf.store.faults import StoreFaultError, disk_fault
from nvmeopf.store.inventory import Inventory, inventory
from nvmeopf.system.hardware import hardware
from nvmeopf.system.health import health
from nvmeopf.window import read_calibration


def store_fault(context: Context) -> StoreError | None:
    """Why the store cannot be relied on."""
    try:
        context.database.verify()
    except StoreError as error:
        return error
    return None


def store_findings(context: Context, fault: StoreError | None) -> Iterator[Finding]:
    faults = {"the store": fault or lost_store(context), "the home": disk_fault(context.home)}
    if str(faults["the store"]) == str(faults["the home"]):
        del faults["the home"]
    for subject, each in faults.items():
        if isinstance(each, StoreFaultError):
            yield Finding(severity="error", subject=subject, problem=each.problem, fix=each.fix)
        elif each:
            yield About(subject).error(
                str(each), "mend that, or set NVMEOPF_HOME to the right home"
            )


def home_findings(context: Context, *, has_ssh_nodes: bool) -> Iterator[Finding]:
    home, machine = About("the home"), About("this machine")
    if context.home.stat().st_mode & stat.S_IWOTH:
        fix = shlex.join(["chmod", "o-w", str(context.home)])
        yield home.warning("any user can write to it, which makes them an admin", fix)
    try:
        read_calibration(context.home)
    except StoreError as error:
        yield home.warning(f"tenants have uncalibrated windows: {error}", "nvmeopf tune")
    try:
        require_packages(shipped("datapath") / "packages.txt")
    except BuildError as error:
        problem, _, fix = str(error).partition("\nInstall them with: ")
        grade = machine.note if has_ssh_nodes else machine.error
        yield grade(problem, fix or "unset CC, or install that compiler")
    if has_ssh_nodes and not shutil.which("ssh"):
        yield machine.error("nodes over SSH need ssh", "sudo apt-get install openssh-client")


def _lost(name: str, error: NodeError) -> Finding:
    problem, _, advice = str(error).partition(". ")
    if isinstance(error, UnreachableError):
        advice = f"see that it is up, and that ssh reaches what nodes.{name}.ssh names"
    return About(f"node {name}").error(problem, advice or "mend that on the node")


def _examine(
    context: Context, spec: ClusterSpec, targets: list[StoredTarget], name: str
) -> ExaminedNode | Finding:
    node = context.fleet.node(name, spec.nodes[name].ssh)
    own = [target for target in targets if target.row.node_name == name]
    try:
        return ExaminedNode(
            node, node.call(hardware), node.call(health), own, name in spec.initiators()
        )
    except NodeError as error:
        return _lost(name, error)


def _gather(job: tuple[ExaminedNode, Iterator[Finding]]) -> list[Finding]:
    """Run one examination. If its node fails, the findings so far are kept."""
    found: list[Finding] = []
    try:
        found.extend(job[1])
    except NodeError as error:
        found.append(_lost(job[0].node.name, error))
    return found


def _target_findings(
    examined: ExaminedNode, target: StoredTarget, found: Inventory, *, is_alone: bool
) -> Iterator[Finding]:
    yield from readiness(examined, target)
    if not (is_alone and examined.node.is_local):
        yield from nodes.loopback_findings(target)
    name = target.name
    if name in found.targets and found.targets[name].node.ssh == target.row.node.ssh:
        yield from condition(target, status.target_view(target.context, found, name))


def _jobs(
    answering: list[ExaminedNode], found: Inventory, *, is_alone: bool
) -> Iterator[tuple[ExaminedNode, Iterator[Finding]]]:
    for examined in answering:
        yield examined, node_findings(examined)
        for target in examined.targets:
            yield examined, _target_findings(examined, target, found, is_alone=is_alone)
            for other in (each for each in answering if each.is_initiator):
                yield other, nodes.path_findings(other, examined, target)


def diagnose(context: Context, spec: ClusterSpec | None) -> Diagnosis:
    """With no `spec`, the cluster that `up` would start. What needs a broken store is left out."""
    fault = store_fault(context)
    if not spec:
        spec = backup.fallback_spec(context, has_store=not fault)
        # The device folders limit what a token may add, and not what the home already has.
        context = replace(context, device_folders=None)
    stored = Inventory({}, {}) if fault else inventory(context)
    failed_tenants = {} if fault else status.tenant_problems(context)
    targets = layout.rows_for(context, spec)[1]
    answers = in_parallel(lambda name: _examine(context, spec, targets, name), spec.nodes)
    answering = [each for each in answers if isinstance(each, ExaminedNode)]
    has_ssh_nodes = any(node.ssh for node in spec.nodes.values())
    results = in_parallel(_gather, _jobs(answering, stored, is_alone=not has_ssh_nodes))
    findings = [
        *store_findings(context, fault),
        *home_findings(context, has_ssh_nodes=has_ssh_nodes),
        *(each for each in answers if isinstance(each, Finding)),
        *(finding for each in results for finding in each),
        *(() if fault else [*guessable_hosts(context), *lost_keys(context)]),
        *(
            About(f"tenant {name}").error(problem, "mend its target or device, then nvmeopf up")
            for name, problem in failed_tenants.items()
        ),
    ]
    order = get_args(Severity)
    return Diagnosis(
        findings=sorted(dict.fromkeys(findings), key=lambda each: order.index(each.severity)),
        nodes=[examined.node.name for examined in answering],
    )
