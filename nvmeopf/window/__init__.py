"""What `window: auto` means."""

from nvmeopf.units import KIB

_MAX_WINDOW = 32
_WINDOW_BYTES = 128 * KIB
_WINDOWS_IN_FLIGHT = 4


def pick_window(*, io_size: int, depth: int) -> int:
    """The window for a throughput tenant.

    A window completes all at once, so the pipeline stays full only if the depth holds several.
    Past one batch of the target's, a longer window saves no system call and only adds delay.
    """
    return max(1, min(_MAX_WINDOW, depth // _WINDOWS_IN_FLIGHT, _WINDOW_BYTES // io_size))
