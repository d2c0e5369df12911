"""What `window: auto` means. See docs/research/window.md."""

from nvmeopf.schema.workload import Workload
from nvmeopf.window.rule import choose


def pick_window(*, io_size: int, depth: int) -> int:
    """The uncalibrated window for a throughput tenant that reads, alone on its target."""
    return choose(Workload.model_construct(io_size=io_size, depth=depth)).window
