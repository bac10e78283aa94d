"""Figures of the first design: what it is, and what it will teach."""

from functools import partial

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from boed.arrays import Array
from boed.output.wording import Unit, clipped
from boed.report.slack_figures import Scores, slack_drawings
from boed.report.style import (
    BLUE,
    GREY,
    RED,
    SKY,
    Drawing,
    canvas,
    design_axis,
    legend,
    logarithmic,
    titled,
)
from boed.results import Analysis, Learned, RankingRecord, Simulated, VariableRecord

_MOST_VARIABLES = 6


def _one_band(simulated: Simulated) -> Figure:
    drawn, (axes,) = canvas(1.6)
    least, low, median, high, most = np.array(simulated.bands)
    axes.barh(0, most - least, left=least, color=SKY, alpha=0.3, label="90% of readings")
    axes.barh(0, high - low, left=low, color=SKY, label="50%")
    axes.plot(median, [0], "|", color=BLUE, ms=24, mew=2, label="median")
    axes.use_sticky_edges = False
    axes.set(xlabel=titled(simulated.name, simulated.unit), yticks=[], ylim=(-1, 1))
    axes.spines["left"].set_visible(False)
    legend(drawn)
    return drawn


def _bands(simulated: Simulated, variable: VariableRecord | None) -> Figure:
    if variable is None and len(simulated.positions) == 1:
        return _one_band(simulated)
    drawn, (axes,) = canvas()
    x = np.array(simulated.positions)
    least, low, median, high, most = np.array(simulated.bands)
    if variable is None:
        axes.bar(x, most - least, 0.5, bottom=least, color=SKY, alpha=0.3, label="90% of readings")
        axes.bar(x, high - low, 0.5, bottom=low, color=SKY, label="50%")
        axes.plot(x, median, "o", color=BLUE, ms=3, label="median")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        axes.set_xlabel("Reading")
        axes.use_sticky_edges = False
    else:
        axes.fill_between(x, least, most, color=SKY, alpha=0.3, lw=0, label="90% of readings")
        axes.fill_between(x, low, high, color=SKY, alpha=0.7, lw=0, label="50%")
        axes.plot(x, median, color=BLUE, lw=1.3, label="median")
        marks = np.array(simulated.marks)
        axes.vlines(marks, 0, 1, transform=axes.get_xaxis_transform(), color=RED, lw=0.6, alpha=0.5)
        heights = np.interp(marks, x, median)
        axes.plot(marks, heights, "o", color=RED, mec="white", mew=0.5, ms=5, label="the design")
        design_axis(axes.xaxis, variable)
    wide = least.min() > 0 and most.max() > 100 * least.min()
    if wide and (variable is None or np.median(median) < most.max() / 20):
        logarithmic(axes.yaxis)
    axes.set_ylabel(titled(simulated.name, simulated.unit))
    legend(drawn, 4)
    return drawn


def _map(points: Array, variable: VariableRecord, other: Array | None) -> Figure:
    drawn, (axes,) = canvas(4.0)
    if other is not None and other.ndim == 2 and other.shape[1] == 2:
        label = "your next candidate"
        axes.plot(*other.T, "s", mfc="none", mec=RED, ms=6, clip_on=False, label=label)
    axes.plot(*points.T, "o", color=BLUE, ms=5, clip_on=False, label="the design")
    ends = variable.low, variable.high
    axes.set(xlim=ends, ylim=ends, aspect="equal")
    for axis, column in ((axes.xaxis, 0), (axes.yaxis, 1)):
        design_axis(axis, variable, f"{variable.name}[:, {column}]")
    axes.grid()
    legend(drawn)
    return drawn


def _elements(values: Array, variable: VariableRecord) -> Figure:
    drawn, (axes,) = canvas(2.6)
    if values.ndim > 1:
        grid = values.reshape(len(values), -1)
        rows, columns = map(np.arange, grid.shape)
        image = axes.pcolormesh(columns, rows, grid, cmap="cividis")
        drawn.colorbar(image, label=titled(variable.name, variable.unit))
        axes.set(xlabel="Column", ylabel="Row")
        axes.yaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        axes.invert_yaxis()
    else:
        if variable.kind in ("allocation", "whole"):
            bars = axes.bar(range(len(values)), values, 0.6, color=BLUE)
            axes.bar_label(bars, fmt="%.4g" if len(values) <= 12 else "", fontsize=8)
            axes.margins(y=0.12)
        else:
            axes.plot(values, "o", color=BLUE, ms=4)
        design_axis(axes.yaxis, variable)
        axes.set_xlabel("Element")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(12, integer=True))
    return drawn


def _learning(learned: list[Learned]) -> Figure:
    drawn, panels = canvas(0.45 + 0.72 * len(learned), len(learned))
    for axes, quantity in zip(panels, learned, strict=True):
        for position, (ends, colour) in enumerate(
            ((quantity.after, BLUE), (quantity.before, GREY))
        ):
            axes.plot(
                ends, [position] * 2, color=colour, lw=7, solid_capstyle="butt", marker="|", ms=7
            )
        axes.set(ylim=(-0.8, 1.8), yticks=[])
        label = titled(clipped(quantity.name, 16), quantity.unit).replace(" (", "\n(")
        axes.set_ylabel(label, rotation=0, ha="right", va="center")
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5))
        if quantity.before[1] > 50 * quantity.before[0] > 0 and quantity.after[0] > 0:
            logarithmic(axes.xaxis)
    before = Patch(color=GREY, label="90% range now")
    after = Patch(color=BLUE, label="after a typical experiment")
    legend(drawn, 2, [before, after])
    return drawn


def _value_drawings(result: RankingRecord, analysis: Analysis) -> dict[str, Drawing]:
    """The design's arrays, except those that a figure of readings already marks."""
    best, *others = result.designs
    rival = next((d for d in others if d.origin == "candidate" and d.feasible), None)
    marked = {simulated.along for simulated in analysis.simulated}
    found = {}
    for number, variable in enumerate(result.variables[:_MOST_VARIABLES], 1):
        name, values = variable.name, np.array(best.design[variable.name])
        if variable.kind == "choice":
            continue
        if values.ndim == 2 and values.shape[1] == 2:
            paint = partial(_map, values, variable, np.array(rival.design[name]) if rival else None)
            found[f"design-{number}"] = Drawing("design", f"The positions in {name}.", paint)
        elif values.size > 1 and name not in marked:
            paint = partial(_elements, values, variable)
            found[f"design-{number}"] = Drawing("design", f"The values of {name}.", paint)
    return found


def design_drawings(result: RankingRecord, unit: Unit) -> dict[str, Drawing]:
    best, analysis = result.designs[0], result.analysis or Analysis()
    if not best.feasible or best.score is None:
        return {}
    variables = {variable.name: variable for variable in result.variables}
    found = _value_drawings(result, analysis)
    for number, simulated in enumerate(analysis.simulated, 1):
        caption = f"What {simulated.name} may turn out to be, simulated from what is known now."
        paint = partial(_bands, simulated, variables[simulated.along] if simulated.along else None)
        found[f"readings-{number}"] = Drawing("design", caption, paint)
    if analysis.learned:
        caption = (
            "The range after is drawn about today's median; where it will really lie is what the"
            " experiment finds out."
        )
        found["learning"] = Drawing("learning", caption, partial(_learning, analysis.learned[:8]))
    if result.verdict == "undecided":
        return found
    measure = "Score" if result.nats_per_cost else "EIG"
    return found | slack_drawings(analysis, variables, Scores(best.score, unit, measure))
