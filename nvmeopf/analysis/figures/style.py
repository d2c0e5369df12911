"""The style that all figures share, and their files."""

import io
import itertools
import math
import warnings
from collections.abc import Iterable, Mapping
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
GRID = "#E5E5E5"
# Around a mark, to set it apart.
RING: dict[str, Any] = {
    "marker": "o",
    "ms": 10,
    "mew": 0.8,
    "mec": "black",
    "mfc": "none",
    "ls": "",
}
_PLAIN_NUMBERS = FuncFormatter(lambda value, _: f"{value:,.10g}")

# Okabe and Ito's colours, which colour-blind readers can tell apart. Stock is grey.
_STACK_COLOURS = {
    "opf": ("#0072B2", "#E69F00", "#56B4E9", "#009E73", "#CC79A7", "#D55E00", "#F0E442"),
    "stock": ("#8C8C8C", "#4D4D4D", "#BFBFBF"),
    "kernel": ("#D55E00", "#CC79A7", "#E69F00", "#882255"),
    "local": ("#009E73", "#000000"),
}
_GROUP_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#F0E442")
_TEXTURES = (("", "-"), ("///", "--"), ("...", ":"), ("xxx", "-."))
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


@dataclass(frozen=True)
class SeriesStyle:
    colour: str
    # Series that must share a colour differ in these.
    hatch: str
    dashes: str
    marker: str

    @property
    def marks(self) -> dict[str, Any]:
        """Matplotlib's arguments for points with error bars."""
        return {"color": self.colour, "marker": self.marker, "markersize": 4.5, "elinewidth": 0.7}

    @property
    def fill(self) -> dict[str, Any]:
        return {"facecolor": self.colour, "hatch": self.hatch, "edgecolor": "white"}

    @property
    def stroke(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": self.dashes}


def series_styles(stacks: Mapping[str, str]) -> dict[str, SeriesStyle]:
    """A style for each series, in the colours of its stack."""
    palettes = {
        stack: itertools.cycle(itertools.product(_TEXTURES, colours))
        for stack, colours in _STACK_COLOURS.items()
    }
    found = {}
    for (series, stack), marker in zip(stacks.items(), itertools.cycle(_MARKERS)):
        texture, colour = next(palettes[stack])
        found[series] = SeriesStyle(colour, *texture, marker)
    return found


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


def log_y(axes: Axes, is_wide: bool) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if is_wide else (1, 3)))
    axes.yaxis.set_minor_formatter(NullFormatter())


def legend_columns(names: list[str], width: float) -> int:
    """As many as fit in `width` inches, in rows that are about equally full."""
    widest = sorted((0.7 + 0.08 * len(name) for name in names), reverse=True)
    fitting = max(1, sum(total <= width for total in itertools.accumulate(widest)))
    return math.ceil(len(names) / math.ceil(len(names) / fitting))


def legend_above(figure: Figure, handles: Mapping[str, Artist], width: float) -> None:
    names = list(handles)
    placing: dict[str, Any] = {"loc": "outside upper center", "ncols": legend_columns(names, width)}
    figure.legend(list(handles.values()), names, frameon=False, **placing)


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
        figure.supxlabel(" ".join(notes), x=0.995, ha="right", fontsize=8, color="#555555")


def render(figure: Figure, file_format: str) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context(_FILE_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format=file_format, dpi=200, metadata=_METADATA[file_format])
    # It is laid out now, and that is most of the time that a file takes.
    figure.set_layout_engine("none")
    return file.getvalue()
