"""The style that all figures share, and their files."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from nvmeopf.analysis import cautions
from nvmeopf.analysis.summary import PointSummary
from nvmeopf.results.records import Run
from nvmeopf.units import format_speed

FORMATS = ("png", "pdf", "svg")
FONT_SIZE, PRINT_FONT_SIZE = 10, 8
GRID = "#E5E5E5"
# Around a mark, to set it apart.
RING: dict[str, Any] = {
    "marker": "o",
    "ms": 10,
    "mew": 0.8,
    "mec": "black",
    "mfc": "none",
    "ls": "",
    "clip_on": False,
}
_PLAIN_NUMBERS = FuncFormatter(lambda value, _: f"{value:,.10g}")

# Okabe and Ito's colours, which colour-blind readers can tell apart. Stock is grey.
_STACK_COLOURS = {
    "opf": ("#0072B2", "#E69F00", "#56B4E9", "#009E73", "#CC79A7", "#D55E00", "#F0E442"),
    "stock": ("#8C8C8C", "#4D4D4D", "#BFBFBF"),
    "kernel": ("#D55E00", "#CC79A7", "#E69F00", "#882255"),
    "mounted": ("#882255", "#009E73"),
    "local": ("#009E73", "#000000"),
}
_GROUP_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#F0E442")
# Each series has a hatch, dashes and a marker of its own, so that it can be told apart in grey.
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "++", "oo")
_DASHES: tuple[Any, ...] = ("-", "--", ":", "-.", (0, (6, 1.5)), (0, (3, 1, 1, 1, 1, 1)))
_MARKERS = "osD^vP*X<>"
# Publishers refuse Type 3 fonts. With no date and fixed IDs, the same data gives the same bytes.
_FILE_SETTINGS: Any = {"pdf.fonttype": 42, "svg.hashsalt": "nvmeopf"}
_METADATA = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    figure: Figure
    # Of its files.
    name: str = ""
    # Why a part of its `names` had no effect.
    names_problem: str | None = None


@dataclass(frozen=True)
class SeriesStyle:
    colour: str
    hatch: str
    dashes: Any
    marker: str

    @property
    def marks(self) -> dict[str, Any]:
        """Matplotlib's arguments for points with error bars."""
        return {"color": self.colour, "marker": self.marker, "markersize": 4.5, "elinewidth": 0.7}

    @property
    def line(self) -> dict[str, Any]:
        """The same, for points that are joined."""
        return self.marks | self.stroke

    @property
    def fill(self) -> dict[str, Any]:
        return {"facecolor": self.colour, "hatch": self.hatch, "edgecolor": "white"}

    @property
    def stroke(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": self.dashes}


def series_styles(stacks: Mapping[str, str]) -> dict[str, SeriesStyle]:
    """A style for each series, in the colours of its stack."""
    palettes = {stack: itertools.cycle(colours) for stack, colours in _STACK_COLOURS.items()}
    textures = zip(*map(itertools.cycle, (_HATCHES, _DASHES, _MARKERS)), strict=True)
    return {
        series: SeriesStyle(next(palettes[stack]), *next(textures))
        for series, stack in stacks.items()
    }


def group_colours(groups: Iterable[str]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(groups), itertools.cycle(_GROUP_COLOURS)))


def literal(text: str) -> str:
    """Matplotlib reads text between dollar signs as mathematics."""
    return text.replace("$", r"\$")


def tidy(axes: Axes, values: Literal["x", "y"]) -> None:
    """`values` is the axis that gets grid lines and plain numbers."""
    axes.grid(axis=values, color=GRID)
    (axes.xaxis if values == "x" else axes.yaxis).set_major_formatter(_PLAIN_NUMBERS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)


class _LogTicks(LogLocator):
    """The fewer decades an axis spans, the more ticks each has."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        span = vmax / vmin if vmin > 0 else math.inf
        steps = (1, 1.5, 2, 3, 4, 5, 7) if span < 5 else (1, 2, 5) if span < 30 else (1, 3)
        return LogLocator(subs=steps if span < 1000 else (1,), numticks=99).tick_values(vmin, vmax)


def log_axis(axes: Axes, which: Literal["x", "y"]) -> None:
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_major_locator(_LogTicks())
    axis.set_major_formatter(_PLAIN_NUMBERS)
    axis.set_minor_formatter(NullFormatter())


def legend_rows(names: list[str], width: float, font_size: float) -> int:
    """The fewest that fit in `width` inches."""
    widest = sorted((font_size * (0.065 + 0.0075 * len(name)) for name in names), reverse=True)
    fitting = max(1, sum(total <= width for total in itertools.accumulate(widest)))
    return math.ceil(len(names) / fitting)


def legend_above(
    figure: Figure, handles: Mapping[str, Artist], font_size: float = FONT_SIZE
) -> None:
    names = list(handles)
    columns = math.ceil(len(names) / legend_rows(names, figure.get_figwidth(), font_size))
    placing: dict[str, Any] = {"loc": "outside upper center", "ncols": columns}
    figure.legend(list(handles.values()), names, frameon=False, fontsize=font_size, **placing)


def add_conditions(figure: Figure, run: Run, summaries: list[PointSummary]) -> None:
    """What must stay with a figure that is copied out of its report."""
    notes = []
    if models := cautions.modelled_ssds(run.record):
        notes.append(f"Modelled SSD ({', '.join(models)}), not a real drive.")
    if links := sorted({point.link for point in run.record.points if point.link}):
        notes.append(f"Link shaped on one machine: {', '.join(map(format_speed, links))}.")
    if unreached := sorted(cautions.unreached_links(summaries)):
        notes.append(f"Not reached: {', '.join(map(format_speed, unreached))}.")
    if cautions.is_oversubscribed(run.record):
        notes.append("Cores oversubscribed.")
    if cautions.shared_machines(run.record) or cautions.has_local_pairs(run.record):
        notes.append("Nodes share a machine." if run.record.nodes else "Pairs share a machine.")
    if cautions.shared_cores(run):
        notes.append("Cores shared with one of the cluster's own targets.")
    if run.record.scale == "smoke":
        notes.append("Smoke scale.")
    if notes:
        text = textwrap.fill(" ".join(notes), int(17 * figure.get_figwidth()))
        figure.supxlabel(text, x=0.995, ha="right", fontsize=7, color="#555555")


def render(figure: Figure, file_format: str) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context(_FILE_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format=file_format, dpi=200, metadata=_METADATA[file_format])
    # It is laid out now, and that is most of the time that a file takes.
    figure.set_layout_engine("none")
    return file.getvalue()
