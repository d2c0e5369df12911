"""The commands. Heavy modules are imported by the command that needs them."""

import io
import json
import os
import signal
import sys
from types import FrameType

import click

from nvmeopf.cli import (
    access,
    cluster,
    deploy,
    devices,
    files,
    nodes,
    research,
    runs,
    serve,
    targets,
    tenants,
    top,
    window,
)
from nvmeopf.cli.backend import is_given, server_options
from nvmeopf.cli.output import json_option, notify
from nvmeopf.errors import InputError, NvmeopfError
from nvmeopf.spdk.build import build


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nvmeopf")
@server_options
@click.pass_context
def cli(context: click.Context) -> None:
    """Multi-tenant NVMe over TCP with priorities."""
    command = context.invoked_subcommand
    if command in ("build", "run", "report", "compare", "tune", "serve", "inventory") and is_given(
        "server"
    ):
        raise InputError(f"{command} works only on this machine", "--server")


for _command in (
    *(cluster.up, cluster.down, cluster.status_command, tenants.tenant_group),
    *(access.token_group, access.audit, serve.serve_command, top.top),
    *(research.run_command, research.report_command, research.compare_command),
    *(window.window_command, window.tune_command),
    *(runs.runs_group, files.exec_command, files.files_group),
    *(nodes.inventory, deploy.deploy_command, nodes.doctor, devices.device_group),
    targets.target_group,
):
    cli.add_command(_command)


@cli.command("build")
@click.option(
    "--spdk-prefix",
    metavar="DIR",
    help="Against the SPDK 26.01 or 26.05 that is installed there. Default: $NVMEOPF_SPDK_PREFIX.",
)
@json_option
def build_command(spdk_prefix: str | None, as_json: bool) -> None:
    """Build the data path into the cache. Other commands do this when they need to."""
    if spdk_prefix == "":
        raise InputError("is empty", "--spdk-prefix")
    built = build(notify, spdk_prefix)
    parts = {
        name: str(getattr(built, name)) if built.has_perf or "perf" not in name else None
        for name in ("path", "target", "load", "perf", "opf_perf", "libopf", "spdk")
    }
    if spdk_prefix and spdk_prefix != os.environ.get("NVMEOPF_SPDK_PREFIX"):
        notify("Other commands use it if NVMEOPF_SPDK_PREFIX or a node's spdk_prefix says so.")
    click.echo(json.dumps(parts, indent=2) if as_json else built.path)


class _Interrupted(BaseException):
    """Unlike KeyboardInterrupt, click lets this through, and it knows its signal."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


def _interrupt(number: int, _frame: FrameType | None) -> None:
    raise _Interrupted(number)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # nohup sets SIGHUP to be ignored, and means it.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        cli(prog_name="nvmeopf")
    except _Interrupted as interruption:
        notify(f"nvmeopf: interrupted by {interruption.signal.name}")
        sys.exit(128 + interruption.signal)
    except (NvmeopfError, OSError) as error:
        notify(f"nvmeopf: error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
