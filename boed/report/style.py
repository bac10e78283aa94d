"""One look for every figure. The colours are Okabe and Ito's, which survive colour blindness."""

import io
import re
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from boed.output.wording import clipped, figure
from boed.results import VariableRecord

BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PINK, GREY, INK = "#56B4E9", "#CC79A7", "#8A8F98", "#1F2933"
COLOURS = [BLUE, RED, GREEN, ORANGE, PINK, INK, SKY, GREY]
MARKERS = "os^Dv<>PX*"
WIDTH = 4.8  # inches: still legible on a phone, and two fit across a page

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlesize": 9,
    "axes.axisbelow": True,
    "grid.color": "#E4E7EB",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.fonttype": "none",
    "svg.hashsalt": "boed",
    "pdf.fonttype": 42,
    "text.usetex": False,
    "text.parse_math": True,
}
_UNDATED: dict[str, dict[str, None]] = {  # so that one result always gives the same files
    "svg": {"Date": None, "Creator": None, "Format": None, "Type": None},
    "pdf": {"CreationDate": None},
}
_styling = threading.RLock()  # matplotlib's settings are the whole process's


@dataclass(frozen=True)
class Drawing:
    section: str
    caption: str
    paint: Callable[[], Figure]

    def draw(self) -> Figure:
        with _styling, matplotlib.rc_context(_STYLE):
            return self.paint()

    def files(self) -> dict[str, bytes]:
        """The figure as SVG and as PDF."""
        found = {}
        # The browser has fonts for letters that matplotlib's own lacks.
        with _styling, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            drawn = self.paint()
            for suffix, metadata in _UNDATED.items():
                drawn.savefig(buffer := io.BytesIO(), format=suffix, metadata=metadata)
                drawn.set_layout_engine("none")  # laid out once
                found[suffix] = buffer.getvalue()
        return found


def canvas(
    height: float = 3.0, rows: int = 1, columns: int = 1, **shared: Any
) -> tuple[Figure, list[Axes]]:
    drawn = Figure((WIDTH, height), layout="constrained")
    return drawn, list(drawn.subplots(rows, columns, squeeze=False, **shared).ravel())


def text(words: str, most: int = 40) -> str:
    """Users' text, which matplotlib must not read as mathematics."""
    return clipped(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", words), most).replace("$", r"\$")


def titled(name: str, unit: str = "") -> str:
    return text(name, 30) + (f" ({text(unit, 24)})" if unit else "")


def _tick_label(value: float, position: float) -> str:
    return figure(value, 3) if value < 1e5 else re.sub(r"e\+0?", "e", f"{value:.0e}")


def logarithmic(axis: Axis, most: int = 6) -> None:
    """A log scale with plain labels, few enough not to collide."""
    axes = axis.axes
    (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)("log")
    low, high = sorted(axis.get_view_interval())
    if high > 40 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1,), numticks=most))
    elif high > 4 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5), numticks=12))
    else:
        axis.set_major_locator(ticker.MaxNLocator(4))
    axis.set_major_formatter(_tick_label)
    axis.set_minor_formatter(ticker.NullFormatter())


def design_axis(
    axis: Axis, variable: VariableRecord, name: str | None = None, most: int = 6
) -> None:
    axis.set_label_text(titled(name or variable.name, variable.unit))
    if variable.log and min(axis.get_data_interval()) > 0:
        logarithmic(axis, most)
    else:
        axis.set_major_locator(
            ticker.MaxNLocator(most, steps=[1, 2, 4, 5, 10], integer=variable.kind == "whole")
        )


def legend(drawn: Figure, columns: int = 3, handles: Any = None) -> None:
    drawn.legend(
        handles=handles or drawn.axes[0].get_legend_handles_labels()[0],
        loc="outside lower center",
        ncols=columns,
    )
