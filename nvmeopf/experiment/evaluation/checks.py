"""Checks that a scratch device keeps its data, from an initiator node and through our target."""

from collections.abc import Iterator
from pathlib import Path

from nvmeopf.errors import NvmeopfError, RunError
from nvmeopf.experiment.evaluation.outcome import DeviceCheck
from nvmeopf.experiment.measuring.mpi import volume_of
from nvmeopf.experiment.measuring.point import RunningPoint, running_point
from nvmeopf.experiment.plan import Plan
from nvmeopf.experiment.stacks.spdk import spdk_target
from nvmeopf.experiment.testbed.nodes import Testbed
from nvmeopf.experiment.testbed.pairs import Scratch
from nvmeopf.experiment.tools.particles import files_tool
from nvmeopf.files.settings import Tuning, environment
from nvmeopf.files.staging import stage
from nvmeopf.schema.fields import VOLATILE_KINDS
from nvmeopf.spdk.apply import apply
from nvmeopf.spdk.desired import Desired
from nvmeopf.spdk.devices import LABEL_SIZE, TargetDevice
from nvmeopf.units import MIB, round_size

STEPS = "Verified data", "Flush", "Restart"
_SIZE = LABEL_SIZE + 256 * MIB
_SCRIPT_SECONDS = 300
# Each prints the file's checksum. The tool is $0, the stage is $1, and the size is $2.
_STORE = (
    '"$0" format && head -c "$2" /dev/urandom >"$1/data" && "$0" put data <"$1/data" && '
    'sha256sum <"$1/data"'
)
_FETCH = '"$0" get data | sha256sum'


def experiment(scratch: Scratch) -> dict[str, object]:
    """Reads, writes and flushes on one volume, which are checked against each other."""
    group = {"class": "throughput", "pattern": "randrw", "io_size": "16KiB", "depth": 32}
    return {
        "device": {"scratch": str(scratch), "size": min(scratch.spec.size or _SIZE, _SIZE)},
        "pairs": 1,
        "options": {"verify": True, "data_digest": True},
        "tenants": {"check": group | {"flush_every": 100}},
        "seconds": 2,
        "warmup": 0,
    }


def _survives_a_kill(point: RunningPoint) -> str:
    (server,), job = point.spdk_servers, point.job(point.placed.processes[0])
    node, size = job.node_info.node, server.tenants[0].size // 4
    variables = environment(volume_of(job), Tuning()) | job.channel_env("tcp")
    settings = [f"{name}={value}" for name, value in variables.items()]
    with stage([node]) as staged:
        arguments = [str(staged.share(files_tool())), str(staged.path), str(size)]

        def run(script: str) -> str:
            done = node.run(["env", *settings, "sh", "-c", script, *arguments], "", _SCRIPT_SECONDS)
            if done.status or done.stderr:
                raise RunError(done.stderr.strip() or "the file could not be copied")
            return done.stdout

        stored = run(_STORE)
        server.send_signal("KILL")
        server.target.process.wait(_SCRIPT_SECONDS)
        with spdk_target(server.spec) as again:
            again.target.await_launch()
            TargetDevice(again.target, again.devices[0]).open()
            apply(again.target, Desired(devices=again.devices, tenants=server.tenants))
            if run(_FETCH) != stored:
                raise RunError("a flushed file has changed since its target was killed")
    return f"A flushed file of {round_size(size)} was whole after a kill of the target"


def _steps(testbed: Testbed, plan: Plan, folder: Path) -> Iterator[str | None]:
    """Yields what each step has shown, or None if it cannot apply. Raises the first failure."""
    setup = plan.points[0].setup
    with running_point(testbed, setup, folder) as point:
        found, transcript = point.measure(is_timed=False)
        (folder / "load.log").write_text(transcript)
        if reason := found.invalid_reason:
            raise RunError(reason)
        (result,) = found.tenants
        if not result.verified:
            raise RunError("no read was checked")
        yield f"{result.verified:,} reads had what was written"
        if not result.flushes:
            raise RunError("no flush completed")
        yield f"{result.flushes:,} flushes completed among the writes"
        yield None if setup.device.kind in VOLATILE_KINDS else _survives_a_kill(point)


def check_device(testbed: Testbed, plan: Plan, name: str, folder: Path) -> list[DeviceCheck]:
    """`plan` is that of `experiment()`. A step after one that has failed is not run."""
    found: list[DeviceCheck] = []
    rest = [DeviceCheck(device=name, step=step, state="not run", detail="") for step in STEPS]
    folder.mkdir(parents=True)
    try:
        for detail in _steps(testbed, plan, folder):
            outcome = {"state": "passed", "detail": detail}
            unsuited = {"detail": "Such a device loses its data with its target"}
            found.append(rest.pop(0).model_copy(update=outcome if detail else unsuited))
    except NvmeopfError as error:
        step = rest.pop(0) if rest else found.pop()
        found.append(step.model_copy(update={"state": "failed", "detail": str(error)}))
    return found + rest
