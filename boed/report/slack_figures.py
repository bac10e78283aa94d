"""Figures of how far the recommended design can move."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from boed.arrays import Array
from boed.output.wording import Unit
from boed.report.style import BLUE, GREEN, INK, RED, Drawing, canvas, design_axis, legend, text
from boed.results import Analysis, Slice, Surface, VariableRecord

_MOST_SLICES = 18
_PANELS = 6  # in one figure


@dataclass(frozen=True)
class Scores:
    """Turns changes from the best design's score into values to plot."""

    best: float
    unit: Unit
    measure: str

    @property
    def label(self) -> str:
        return f"{self.measure} ({self.unit.name})"

    def after(self, changes: Any) -> Array:
        return self.unit.scale * (self.best + np.array(changes, float))


def _choices(axes: Axes, setting: Slice, scores: Scores) -> None:
    axes.plot(scores.after(setting.changes), "o", color=BLUE, ms=4)
    chosen = next((k for k, value in enumerate(setting.values) if value == setting.chosen), np.nan)
    axes.plot(chosen, scores.after(0), "D", color=RED, ms=5)
    crowded = sum(len(str(value)) + 1 for value in setting.values) > 56
    labels = [text(str(value), 8 if crowded else 16) for value in setting.values]
    axes.set_xticks(range(len(setting.changes)), labels, rotation=90 * crowded, fontsize=7.5)
    axes.set_xlabel(text(setting.name))


def _slices(slices: list[Slice], variables: dict[str, VariableRecord], scores: Scores) -> Figure:
    alone = len(slices) == 1
    columns = 1 if alone or any(setting.window is None for setting in slices) else 2
    rows = math.ceil(len(slices) / columns)
    drawn, panels = canvas(3.0 if alone else 0.6 + 1.45 * rows, rows, columns)
    for axes, setting in zip(panels, slices, strict=False):
        if setting.window is None:
            _choices(axes, setting, scores)
        else:
            axes.axvspan(*setting.window, color=GREEN, alpha=0.18, lw=0)
            curve = scores.after(setting.changes)
            axes.plot(setting.values, curve, ".-", color=BLUE, lw=1.2, ms=2.5)
            axes.plot(setting.chosen, scores.after(0), "D", color=RED, ms=5)
            ticks = 6 if columns == 1 else 4
            design_axis(axes.xaxis, variables[setting.variable], setting.name, ticks)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.yaxis.set_major_locator(ticker.MaxNLocator(5 if alone else 3))
    for axes in panels[len(slices) :]:
        axes.remove()
    drawn.supylabel(scores.label, fontsize=9)
    handles: list[Artist] = [Line2D([], [], color=RED, marker="D", ls="", ms=5, label="the design")]
    if any(setting.window for setting in slices):
        handles.append(Patch(color=GREEN, alpha=0.18, lw=0, label="loses under 1%"))
    legend(drawn, 2, handles)
    return drawn


def _surface(
    surface: Surface, chosen: list[float], variables: dict[str, VariableRecord], scores: Scores
) -> Figure:
    drawn, (axes,) = canvas(3.8)
    image = axes.contourf(surface.x, surface.y, scores.after(surface.changes), 12, cmap="cividis")
    drawn.colorbar(image, label=scores.label)
    axes.plot(*chosen, "D", color=RED, mec=INK, ms=7, clip_on=False, label="the design")
    for k, axis in enumerate((axes.xaxis, axes.yaxis)):
        design_axis(axis, variables[surface.variables[k]], surface.names[k])
    legend(drawn)
    return drawn


def slack_drawings(
    analysis: Analysis, variables: dict[str, VariableRecord], scores: Scores
) -> dict[str, Drawing]:
    found = {}
    if (surface := analysis.surface) and min(len(surface.x), len(surface.y)) > 1:
        chosen = [float(setting.chosen) for setting in analysis.slices]
        caption = "Every pair of settings; infeasible pairs are blank."
        paint = partial(_surface, surface, chosen, variables, scores)
        found["surface"] = Drawing("slack", caption, paint)
    caption = (
        "One setting moves while the others stay, ignoring any minimum gap; under a total, the"
        " others make up the difference."
    )
    slices = analysis.slices[:: math.ceil(len(analysis.slices) / _MOST_SLICES) or 1]
    for number, start in enumerate(range(0, len(slices), _PANELS), 1):
        paint = partial(_slices, slices[start : start + _PANELS], variables, scores)
        found[f"slices-{number}"] = Drawing("slack", caption if number == 1 else "", paint)
    return found
