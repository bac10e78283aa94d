"""Figures of the ranking and of the search that led to it."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from boed.arrays import Array
from boed.output.wording import Unit
from boed.report.style import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    MARKERS,
    ORANGE,
    RED,
    Drawing,
    canvas,
    legend,
    text,
)
from boed.results import Estimate, RankingRecord, SearchRecord

_MOST_SHOWN = 20
_KINDS = {
    "found by the search": (BLUE, "o"),
    "your candidate": (RED, "s"),
    "infeasible": (GREY, "X"),
}


def _kind(estimate: Estimate) -> str:
    if not estimate.feasible:
        return "infeasible"
    return "found by the search" if estimate.origin == "search" else "your candidate"


def _kind_handles(designs: list[Estimate]) -> list[Line2D]:
    present = {_kind(design) for design in designs}
    return [
        Line2D([], [], color=colour, marker=marker, ls="", ms=5, label=kind)
        for kind, (colour, marker) in _KINDS.items()
        if kind in present
    ]


def _eig_label(designs: list[Estimate], unit: Unit) -> str:
    """For figures that show estimates without the open ends of their intervals."""
    bounds = any(design.qualifier for design in designs)
    return f"{'EIG, or a bound on it' if bounds else 'Expected information gain'} ({unit.name})"


def _named_rows(axes: Axes, designs: list[Estimate]) -> None:
    axes.set_yticks(
        range(len(designs)), [f"{design.rank}. {text(design.name, 20)}" for design in designs]
    )
    axes.set_ylim(len(designs) - 0.4, -0.6)
    axes.grid(axis="x")
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4))
    axes.ticklabel_format(axis="x", useOffset=False)


def _bars(axes: Axes, rows: list[Any], designs: list[Estimate]) -> None:
    """Rows are (point, low, high); an open end runs to the edge, as an arrow."""
    known = [value for row in rows for value in row if value is not None]
    # One wild end must not squeeze all the other intervals into a dot.
    points = [row[0] for row in rows]
    least_reach = 1 if any(design.qualifier for design in designs) else 0.05
    reach = max(np.ptp(points), 0.5 * max(map(abs, points)), least_reach)
    least, most = max(min(known), min(points) - reach), min(max(known), max(points) + reach)
    pad = 0.08 * (most - least) or 0.01
    for position, ((point, low, high), design) in enumerate(zip(rows, designs, strict=True)):
        colour, marker = _KINDS[_kind(design)]
        ends = [
            least - pad / 2 if low is None or low < least else low,
            most + pad / 2 if high is None or high > most else high,
        ]
        axes.plot(ends, [position] * 2, color=colour, lw=1.2, solid_capstyle="butt")
        for end, true, arrow in zip(ends, (low, high), "<>", strict=True):
            axes.plot(end, position, color=colour, marker="|" if end == true else arrow, ms=6)
        axes.plot(point, position, color=colour, marker=marker, ms=4, zorder=4)
    axes.set_xlim(least - pad, most + pad)


def _intervals(designs: list[Estimate], unit: Unit) -> Figure:
    drawn, (axes,) = canvas(1.25 + 0.26 * len(designs))
    scale = unit.scale
    rows = [
        (scale * (d.eig or 0), scale * d.interval[0], d.interval[1] and scale * d.interval[1])
        for d in designs
    ]
    _bars(axes, rows, designs)
    edge = axes.get_xlim()[1]
    for position, design in enumerate(designs):
        low, high = design.bounds or design.interval
        ends = [scale * low, edge if high is None else scale * high]
        axes.plot(ends, [position] * 2, color=ORANGE, lw=9, solid_capstyle="butt", zorder=1)
    _named_rows(axes, designs)
    axes.set_xlabel(f"Expected information gain ({unit.name})")
    parts = [
        Line2D([], [], color=INK, lw=1.2, label="sampling error"),
        Line2D([], [], color=ORANGE, lw=7, solid_capstyle="butt", label="room for nesting bias"),
    ]
    legend(drawn, 3, _kind_handles(designs) + parts)
    return drawn


def _differences(designs: list[Estimate], unit: Unit, measure: str) -> Figure:
    drawn, (axes,) = canvas(1.25 + 0.26 * len(designs))
    rows = [
        tuple(v and unit.scale * v for v in (d.difference.value, *d.difference.interval))
        for d in designs
        if d.difference
    ]
    _bars(axes, rows, designs)
    left, right = axes.get_xlim()
    axes.set_xlim(min(left, -0.04 * right), max(right, -0.04 * left))
    axes.axvline(0, color=INK, lw=0.8)
    _named_rows(axes, designs)
    axes.set_xlabel(f"{measure} less the first design's ({unit.name})")
    legend(drawn, 3, _kind_handles(designs))
    return drawn


def _everything(designs: list[Estimate], unit: Unit) -> Figure:
    drawn, (axes,) = canvas()
    ranks = [design.rank for design in designs]
    values = unit.scale * np.array([design.eig for design in designs])
    intervals = [[design.interval[0], design.interval[1] or design.eig] for design in designs]
    some = slice(None, None, len(designs) // 2000 + 1)
    low, high = np.minimum(unit.scale * np.array(intervals, float), 2 * values.max())[some].T
    axes.fill_between(ranks[some], low, high, color=BLUE, alpha=0.25, lw=0, label="95% intervals")
    axes.plot(ranks[some], values[some], color=BLUE, lw=1.2, label="estimates")
    axes.set(xlabel="Rank", ylabel=_eig_label(designs, unit))
    axes.grid()
    legend(drawn)
    return drawn


def _columns(points: list[Any]) -> Array:
    """The x and the y of some points, or of none."""
    return np.array(points, float).reshape(-1, 2).T


def _costs(result: RankingRecord, designs: list[Estimate], unit: Unit) -> Figure:
    drawn, (axes,) = canvas()
    handles = _kind_handles(designs)
    if result.search and result.search.tried:
        cost, eig = np.array(result.search.tried).T
        handles += axes.plot(
            cost, unit.scale * eig, ".", color="#B8BDC4", ms=3, label="tried (rough)"
        )
    for kind, (colour, marker) in _KINDS.items():
        points = [(d.cost, unit.scale * (d.eig or 0)) for d in designs[:2000] if _kind(d) == kind]
        axes.plot(*_columns(points), color=colour, marker=marker, ls="", ms=5)
    first = designs[0].cost or 0, unit.scale * (designs[0].eig or 0)
    handles += axes.plot(*first, "o", ms=11, mfc="none", mec=INK, label="listed first")
    axes.set(xlabel="Cost", ylabel=_eig_label(designs, unit))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5))
    axes.grid()
    legend(drawn, 3, handles)
    return drawn


def _progress(search: SearchRecord, unit: Unit) -> Figure:
    drawn, (axes,) = canvas()
    ends = np.cumsum([stage.evaluations for stage in search.stages])
    scored = [
        (stage.name, int(end), stage.best)
        for stage, end in zip(search.stages, ends, strict=True)
        if stage.best is not None
    ]
    known = dict(search.trace) | {end: best for _, end, best in scored}
    counts = sorted(known)
    axes.step(counts, [unit.scale * known[at] for at in counts], where="post", color=GREY, lw=1.2)
    names = dict.fromkeys(stage.name for stage in search.stages)
    for name, colour, marker in zip(names, COLOURS, MARKERS, strict=False):
        points = [(end, unit.scale * best) for stage, end, best in scored if stage == name]
        label = f"after {text(name)}"
        axes.plot(*_columns(points), color=colour, marker=marker, ls="", ms=5, label=label)
    axes.set(xlabel="Evaluations", ylabel=f"Top score so far ({unit.name})", xlim=(0, None))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.grid()
    legend(drawn)
    return drawn


def ranking_drawings(result: RankingRecord, unit: Unit) -> dict[str, Drawing]:
    designs = [design for design in result.designs if design.eig is not None]
    shown, found = designs[:_MOST_SHOWN], {}
    if designs:
        caption = (
            "Each line is a 95% interval. Any thick part lies between the lower and the upper"
            " estimate; the thin ends add sampling error."
        )
        if any(design.qualifier == "at least" for design in shown):
            caption += " A mark at the left end of the thick part is only a lower bound."
        if len(shown) < len(designs):
            caption = f"The first {len(shown)} of {len(designs):,} designs. {caption}"
        found["ranking"] = Drawing("ranking", caption, partial(_intervals, shown, unit))
    compared = [design for design in shown if design.difference and not design.qualifier]
    if compared and not shown[0].qualifier:
        caption = (
            "Designs were tried on the same simulated experiments, so their differences can be"
            " sharper than their own intervals."
        )
        paint = partial(_differences, compared, unit, "Score" if result.nats_per_cost else "EIG")
        found["differences"] = Drawing("ranking", caption, paint)
    if len(designs) > len(shown):
        caption = "Every design, in order of rank."
        found["all-designs"] = Drawing("ranking", caption, partial(_everything, designs, unit))
    if designs and designs[0].cost is not None:
        caption = "What each design costs, against what it is expected to teach."
        found["cost"] = Drawing("ranking", caption, partial(_costs, result, designs, unit))
    if result.search and any(stage.best is not None for stage in result.search.stages):
        caption = (
            "The search's own score is a rough lower bound. The ranking above uses fresh"
            " simulations."
        )
        found["search"] = Drawing("search", caption, partial(_progress, result.search, unit))
    return found
