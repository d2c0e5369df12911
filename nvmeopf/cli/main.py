"""The nvmeopf command: which module has each subcommand, and how the process ends."""

import gc
import io
import signal
import sys
from types import FrameType

import click

from nvmeopf.cli.options import LazyGroup, is_given, server_options
from nvmeopf.cli.output import notify
from nvmeopf.errors import InputError, NvmeopfError

_COMMANDS = {
    "cluster": ["up", "down", "status", "doctor"],
    "targets": ["target"],
    "devices": ["device"],
    "tenants": ["tenant", "window"],
    "snapshots": ["snapshot"],
    "top": ["top"],
    "monitoring": ["monitoring"],
    "access": ["token", "audit", "serve"],
    "experiments": ["run", "report", "compare", "tune"],
    "evaluation": ["evaluate"],
    "runs": ["runs"],
    "files": ["files"],
    "pools": ["pool"],
    "mount": ["exec", "mount"],
    "deploy": ["build", "inventory", "deploy"],
}
_LOCAL = (*_COMMANDS["experiments"], *_COMMANDS["deploy"], "evaluate", "serve", "monitoring")
_OBJECTS_BETWEEN_COLLECTIONS = 500_000


@click.group(
    cls=LazyGroup,
    modules=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="nvmeopf")
@server_options
@click.pass_context
def cli(context: click.Context) -> None:
    """Multi-tenant NVMe over TCP with priorities.

    Commands work on this machine's home, the folder that holds nvmeopf's state ($NVMEOPF_HOME, or
    else ~/.local/state/nvmeopf). With --server, most can work through a REST API instead.
    """
    if context.invoked_subcommand in _LOCAL and is_given("server"):
        raise InputError(f"{context.invoked_subcommand} works only on this machine", "--server")


class Interrupted(BaseException):
    """Unlike KeyboardInterrupt, click lets this through, and it knows its signal."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


def _interrupt(number: int, _frame: FrameType | None) -> None:
    raise Interrupted(number)


def main() -> None:
    # Importing makes many objects and little garbage. A short command then never collects.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # nohup sets SIGHUP to be ignored, and means it.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        cli(prog_name="nvmeopf")
    except Interrupted as interruption:
        notify(f"nvmeopf: interrupted by {interruption.signal.name}")
        sys.exit(128 + interruption.signal)
    except (NvmeopfError, OSError) as error:
        notify(f"nvmeopf: error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        # Python would otherwise look through all objects for garbage as it exits.
        gc.freeze()
