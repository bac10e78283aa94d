"""Figures of the recommended design: what it is, what it will teach, and how much it can move."""

import math
from collections import Counter
from functools import partial

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from boed.arrays import Array
from boed.output.wording import Unit
from boed.report.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    RED,
    SKY,
    Drawing,
    canvas,
    design_axis,
    legend,
    logarithmic,
    text,
    titled,
)
from boed.results import Analysis, Learned, RankingRecord, Simulated, Slice, Surface, VariableRecord

_PANELS = 6


def _bands(simulated: Simulated, variable: VariableRecord | None) -> Figure:
    drawn, (axes,) = canvas(3.0 if variable or len(simulated.positions) > 1 else 1.6)
    x, (least, low, median, high, most) = np.array(simulated.positions), np.array(simulated.bands)
    name = titled(simulated.name, simulated.unit)
    if variable is None and len(x) == 1:
        axes.barh(0, most - least, left=least, color=SKY, alpha=0.3, label="90% of readings")
        axes.barh(0, high - low, left=low, color=SKY, label="50%")
        axes.plot(median, [0], "|", color=BLUE, ms=24, mew=2, label="median")
        axes.use_sticky_edges = False
        axes.set(xlabel=name, yticks=[], ylim=(-1, 1))
        axes.spines["left"].set_visible(False)
        legend(drawn)
        return drawn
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
        axes.plot(
            marks,
            np.interp(marks, x, median),
            "o",
            color=RED,
            mec="white",
            mew=0.5,
            ms=5,
            label="the design",
        )
        design_axis(axes.xaxis, variable)
    if (
        least.min() > 0
        and most.max() > 100 * least.min()
        and (variable is None or np.median(median) < most.max() / 20)
    ):
        logarithmic(axes.yaxis)
    axes.set_ylabel(name)
    legend(drawn, 4)
    return drawn


def _map(points: Array, variable: VariableRecord, other: Array | None) -> Figure:
    drawn, (axes,) = canvas(4.0)
    if other is not None and other.ndim == 2 and other.shape[1] == 2:
        axes.plot(
            *other.T,
            "s",
            mfc="none",
            mec=RED,
            ms=6,
            clip_on=False,
            label="your best other candidate",
        )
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
        image = axes.pcolormesh(
            *(np.arange(n) for n in values.reshape(len(values), -1).shape[::-1]),
            values.reshape(len(values), -1),
            cmap="cividis",
        )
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
    for axes, own in zip(panels, learned, strict=True):
        for position, (ends, colour) in enumerate(((own.after, BLUE), (own.before, GREY))):
            axes.plot(
                ends, [position] * 2, color=colour, lw=7, solid_capstyle="butt", marker="|", ms=7
            )
        axes.set(ylim=(-0.8, 1.8), yticks=[])
        axes.set_ylabel(
            titled(text(own.name, 16).replace(r"\$", "$"), own.unit).replace(" (", "\n("),
            rotation=0,
            ha="right",
            va="center",
        )
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5))
        if own.before[1] > 50 * own.before[0] > 0 and own.after[0] > 0:
            logarithmic(axes.xaxis)
    legend(
        drawn,
        2,
        [
            Patch(color=GREY, label="90% range now"),
            Patch(color=BLUE, label="after a typical experiment"),
        ],
    )
    return drawn


def _slices(
    slices: list[Slice], variables: dict[str, VariableRecord], eig: float, unit: Unit, measure: str
) -> Figure:
    columns = 1 if len(slices) == 1 or any(s.window is None for s in slices) else 2
    rows = math.ceil(len(slices) / columns)
    drawn, panels = canvas(3.0 if len(slices) == 1 else 0.6 + 1.45 * rows, rows, columns)
    for axes, own in zip(panels, slices, strict=False):
        scores = unit.scale * (eig + np.array(own.changes, float))
        if own.window is None:
            axes.plot(scores, "o", color=BLUE, ms=4)
            axes.plot(
                next((k for k, value in enumerate(own.values) if value == own.chosen), np.nan),
                unit.scale * eig,
                "D",
                color=RED,
                ms=5,
            )
            crowded = sum(len(str(value)) + 1 for value in own.values) > 56
            axes.set_xticks(
                range(len(scores)),
                [text(str(value), 8 if crowded else 16) for value in own.values],
                rotation=90 * crowded,
                fontsize=7.5,
            )
            axes.set_xlabel(text(own.name))
        else:
            axes.axvspan(*own.window, color=GREEN, alpha=0.18, lw=0)
            axes.plot(own.values, scores, ".-", color=BLUE, lw=1.2, ms=2.5)
            axes.plot(own.chosen, unit.scale * eig, "D", color=RED, ms=5)
            design_axis(axes.xaxis, variables[own.variable], own.name, 6 if columns == 1 else 4)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.yaxis.set_major_locator(ticker.MaxNLocator(5 if len(slices) == 1 else 3))
    for axes in panels[len(slices) :]:
        axes.remove()
    drawn.supylabel(f"{measure} ({unit.name})", fontsize=9)
    window = [Patch(color=GREEN, alpha=0.18, lw=0, label="loses under 1%")] * any(
        own.window for own in slices
    )
    legend(
        drawn, 2, [Line2D([], [], color=RED, marker="D", ls="", ms=5, label="the design"), *window]
    )
    return drawn


def _surface(
    surface: Surface,
    chosen: list[float],
    variables: dict[str, VariableRecord],
    eig: float,
    unit: Unit,
    measure: str,
) -> Figure:
    drawn, (axes,) = canvas(3.8)
    scores = unit.scale * (eig + np.array(surface.changes, float))
    drawn.colorbar(
        axes.contourf(surface.x, surface.y, scores, 12, cmap="cividis"),
        label=f"{measure} ({unit.name})",
    )
    axes.plot(*chosen, "D", color=RED, mec=INK, ms=7, clip_on=False, label="the design")
    for axis, name, variable in zip(
        (axes.xaxis, axes.yaxis), surface.names, surface.variables, strict=True
    ):
        design_axis(axis, variables[variable], name)
    legend(drawn)
    return drawn


def design_drawings(result: RankingRecord, unit: Unit) -> dict[str, Drawing]:
    best, analysis, found = result.designs[0], result.analysis or Analysis(), {}
    variables = {variable.name: variable for variable in result.variables}
    if not best.feasible or best.score is None:
        return {}
    other = next(
        (own for own in result.designs[1:] if own.origin == "candidate" and own.feasible), None
    )
    followed = Counter(own.along for own in analysis.simulated)
    for number, variable in enumerate(result.variables[:_PANELS], 1):
        values = np.array(best.design[variable.name])
        if variable.kind != "choice" and values.ndim == 2 and values.shape[1] == 2:
            paint = partial(
                _map, values, variable, np.array(other.design[variable.name]) if other else None
            )
            found[f"design-{number}"] = Drawing("design", f"Where to place {variable.name}.", paint)
        elif variable.kind != "choice" and values.size > 1 and not followed[variable.name]:
            found[f"design-{number}"] = Drawing(
                "design", f"The values of {variable.name}.", partial(_elements, values, variable)
            )
    for number, own in enumerate(analysis.simulated, 1):
        caption = f"What {own.name} may turn out to be, simulated from what is known now."
        found[f"readings-{number}"] = Drawing(
            "design", caption, partial(_bands, own, variables[own.along] if own.along else None)
        )
    if analysis.learned:
        caption = (
            "The range after is drawn about today's median; where it will really lie is what the"
            " experiment finds out."
        )
        found["learning"] = Drawing("learning", caption, partial(_learning, analysis.learned[:8]))
    common = variables, best.score, unit, "Score" if result.nats_per_cost else "EIG"
    if (surface := analysis.surface) and min(len(surface.x), len(surface.y)) > 1:
        chosen = [float(own.chosen) for own in analysis.slices]
        found["surface"] = Drawing(
            "slack",
            "Every pair of settings; infeasible pairs are blank.",
            partial(_surface, surface, chosen, *common),
        )
    slices = analysis.slices[:: math.ceil(len(analysis.slices) / 18) or 1]
    for start in range(0, len(slices), _PANELS):
        caption = (
            "One setting moves while the others stay, ignoring any minimum gap; under a total, the"
            " others make up the difference."
        )
        found[f"slices-{start // _PANELS + 1}"] = Drawing(
            "slack",
            caption * (not start),
            partial(_slices, slices[start : start + _PANELS], *common),
        )
    return found
