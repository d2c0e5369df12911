"""nvmeopf build, inventory and deploy: making machines ready."""

import os
import sys
from dataclasses import asdict
from pathlib import Path

import click

import nvmeopf
from nvmeopf.cli.options import PATH, json_option
from nvmeopf.cli.output import TextTable, notify, show, wants_json
from nvmeopf.errors import InputError, NodeError
from nvmeopf.units import round_size
from nvmeopf.validation import quote


@click.command()
@click.option(
    "--spdk-prefix",
    metavar="DIR",
    help="Build against the SPDK 26.01 or 26.05 installed there. Default: $NVMEOPF_SPDK_PREFIX.",
)
@click.option(
    "--prune", is_flag=True, help="Build nothing, and remove the old builds that are not in use."
)
@click.option("--rocksdb", is_flag=True, help="Build only RocksDB's plug-in, and print its path.")
@json_option
def build_command(spdk_prefix: str | None, prune: bool, rocksdb: bool) -> None:
    """Build the target and the host tools into the cache, and print their folder.

    Other commands do this when they need to.
    """
    if prune:
        from nvmeopf.spdk.pruning import prune_builds

        removed = prune_builds(notify)
        size = sum(removed.values())
        text = f"Removed {len(removed)} old builds, and so freed {round_size(size)}."
        return show({"removed": list(removed), "freed_bytes": size}, text)
    if rocksdb:
        plugin = nvmeopf.rocksdb_plugin(notify)
        return show({"plugin": plugin, "ycsb": plugin.parents[1] / "bin/opf-ycsb"}, str(plugin))
    if spdk_prefix == "":
        raise InputError("is empty", "--spdk-prefix")
    built = nvmeopf.build(notify, spdk_prefix)
    parts = {
        name: getattr(built, name) if built.has_perf or "perf" not in name else None
        for name in ("path", "target", "load", "perf", "opf_perf", "libopf", "spdk")
    }
    if spdk_prefix and spdk_prefix != os.environ.get("NVMEOPF_SPDK_PREFIX"):
        notify("Other commands use it if NVMEOPF_SPDK_PREFIX or a node's spdk_prefix says so.")
    return show(parts, str(built.path))


@click.command()
@click.argument("hosts", metavar="HOST...", nargs=-1, required=True)
@json_option
def inventory_command(hosts: tuple[str, ...]) -> None:
    """Print a draft of a cluster file, from the hosts' drives, NUMA nodes and addresses.

    A HOST is [USER@]HOST[:PORT], or a name from ~/.ssh/config. Nothing on it is changed.
    """
    draft = nvmeopf.draft_cluster(hosts)
    show(asdict(draft), draft.text.rstrip())
    if draft.problems:
        raise NodeError("\n".join(["the draft lacks some hosts:", *draft.problems]))


def _variables(pairs: tuple[str, ...], take: tuple[str, ...], stop: bool) -> dict[str, str]:
    if wrong := [pair for pair in pairs if "=" not in pair or not pair.isprintable()]:
        raise InputError(f"{quote(wrong[0])} is not NAME=VALUE in printable characters", "-e")
    return {
        **dict(pair.split("=", 1) for pair in pairs),
        **({"nvmeopf_take_drives": ",".join(take)} if take else {}),
        **({"nvmeopf_stop_targets": "true"} if stop else {}),
    }


@click.command()
@click.argument("file", metavar="CLUSTER.yaml", type=PATH)
@click.option("--check", is_flag=True, help="Change nothing, and report what would change.")
@click.option("--diff", is_flag=True, help="Show each change.")
@click.option("--limit", metavar="NODE,...", multiple=True, help="Work only on these nodes.")
@click.option(
    "--take",
    metavar="TARGET/DEVICE",
    multiple=True,
    help="Bind this drive although it has other data, which an experiment may then DESTROY.",
)
@click.option("--undo", is_flag=True, help="Uninstall. Tenants' data and the store stay.")
@click.option("--stop-targets", is_flag=True, help="With --undo, stop running targets first.")
@click.option(
    "-e",
    "--extra-vars",
    "pairs",
    metavar="NAME=VALUE",
    multiple=True,
    help="Set an Ansible variable.",
)
@click.option("-K", "--ask-become-pass", is_flag=True, help="Ask for sudo's password.")
@json_option
def deploy_command(
    file: Path,
    limit: tuple[str, ...],
    take: tuple[str, ...],
    undo: bool,
    stop_targets: bool,
    pairs: tuple[str, ...],
    **ansible_flags: bool,
) -> None:
    """Install or upgrade nvmeopf on the nodes of CLUSTER.yaml, with Ansible.

    They are then ready for `nvmeopf up`. It is safe to run at any time.
    """
    from nvmeopf.deploy.playbook import run_playbook

    if stop_targets and not undo:
        raise InputError("needs --undo", "--stop-targets")
    outcome = run_playbook(
        "undo" if undo else "deploy",
        file,
        limit=[name for names in limit for name in names.split(",")],
        variables=_variables(pairs, take, stop_targets),
        options=[f"--{key.replace('_', '-')}" for key, is_set in ansible_flags.items() if is_set],
        progress=sys.stderr if wants_json() else sys.stdout,
    )
    headings = ["Node", "State", "To change" if ansible_flags["check"] else "Changed"]
    rows = [[node.name, node.state, len(node.changes)] for node in outcome.nodes]
    show(outcome, TextTable(headings, rows, numbers=[2]))
    for node in [] if wants_json() else outcome.nodes:
        for note in node.notes:
            notify(f"Note: {node.name}: {note}")
    if failed := [f"{node.name}: {node.problem}" for node in outcome.nodes if node.problem]:
        count = f"{len(failed)} of {len(outcome.nodes)} nodes failed:"
        raise NodeError("\n".join([count, *failed]))
