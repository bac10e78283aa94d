"""Figures of the estimator comparison and of the convergence study."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from boed.output.wording import Unit
from boed.report.style import (
    COLOURS,
    GREY,
    INK,
    MARKERS,
    Drawing,
    canvas,
    legend,
    logarithmic,
    text,
)
from boed.results import ComparisonRecord, Series, StudyRecord


def _look(number: int) -> dict[str, Any]:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "ms": 4,
        "lw": 1.2,
    }


def _errors(result: ComparisonRecord, cost: str, unit: Unit) -> Figure:
    drawn, (axes,) = canvas(4.0)
    for number, own in enumerate(result.estimators):
        rate = own.rate_in_seconds if cost == "seconds" else own.rate_in_runs
        label = text(own.name, 16) + (f" ({rate:z.2f})" if rate is not None else "")
        errors = [unit.scale * max(rung.rmse, 1e-9) for rung in own.ladder]
        axes.plot(
            [max(getattr(rung, cost), 1e-6) for rung in own.ladder],
            errors,
            label=label,
            **_look(number),
        )
    axes.axhline(
        unit.scale * max(result.reference.se or 0, 1e-9),
        color=GREY,
        ls=":",
        label="reference's error",
    )
    axes.set(
        xlabel="Seconds of one core" if cost == "seconds" else "Model runs",
        ylabel=f"Root mean squared error ({unit.name})",
    )
    logarithmic(axes.xaxis)
    logarithmic(axes.yaxis)
    axes.grid()
    legend(drawn)
    return drawn


def _inner_effect(result: ComparisonRecord, unit: Unit) -> Figure:
    drawn, (axes,) = canvas(3.4)
    truth = unit.scale * (result.reference.eig or 0)
    for number, own in enumerate(result.inner_effect):
        for end, style in (("upper", "-"), ("lower", "--")):
            values = unit.scale * np.array(getattr(own, end), float)
            axes.plot(
                own.n_inner,
                values,
                ls=style,
                label=f"{text(own.name)} {end}, N = {own.n_outer}",
                **_look(number),
            )
    axes.axhline(truth, color=INK, lw=0.8, label="reference")
    low, high = axes.get_ylim()
    axes.set(
        xlabel="Inner draws, M",
        ylabel=f"Estimate ({unit.name})",
        ylim=(max(low, -0.05 * truth), min(high, 2.5 * truth + 1e-3)),
    )
    logarithmic(axes.xaxis)
    axes.grid()
    legend(drawn, 2)
    return drawn


def comparison_drawings(result: ComparisonRecord, unit: Unit) -> dict[str, Drawing]:
    rates = (
        "Brackets give the fitted slope: -0.5 is the rate of plain Monte Carlo, and -0.33 that of"
        " textbook nesting."
    )
    found = {
        "error-time": Drawing(
            "errors", f"Error against time. {rates}", partial(_errors, result, "seconds", unit)
        ),
        "error-runs": Drawing(
            "errors",
            "Error against model runs, which is what counts for a slow simulator.",
            partial(_errors, result, "model_runs", unit),
        ),
    }
    if result.inner_effect:
        caption = (
            "At a fixed number of outer draws, only more inner draws bring the two bounds together."
            " Values far above the reference are cut off."
        )
        found["inner-draws"] = Drawing("inner", caption, partial(_inner_effect, result, unit))
    return found


def _convergence(group: list[Series]) -> Figure:
    drawn, (axes,) = canvas(3.2 + 0.15 * len(group))
    for number, own in enumerate(group):
        label = text(own.name) + (f" (slope {own.slope:z.2f})" if own.expected is not None else "")
        axes.plot(
            own.budgets,
            own.errors,
            label=label,
            **{**_look(number), "lw": 0 if own.expected is not None else 1.2},
        )
        if own.expected is not None:
            x = np.array(own.budgets)
            level = np.mean(np.log(own.errors) - own.expected * np.log(x))
            axes.plot(x, np.exp(level) * x**own.expected, color=COLOURS[number], lw=0.9)
    axes.set(
        xlabel="Budget, T" if group[0].axis == "budget" else "Inner draws, M",
        ylabel="Mean squared error",
    )
    logarithmic(axes.xaxis)
    logarithmic(axes.yaxis)
    axes.grid()
    legend(drawn, 2 if len(group) > 2 else 1)
    return drawn


def _bias(series: Series) -> Figure:
    drawn, (axes,) = canvas(3.35)
    axes.plot(series.budgets, series.biases, **_look(0))
    axes.axhline(0, color=INK, lw=0.8)
    axes.set(xlabel="Inner draws, M", ylabel="Mean estimate less the true value")
    logarithmic(axes.xaxis)
    axes.grid()
    return drawn


def study_drawings(result: StudyRecord) -> dict[str, Drawing]:
    found = {}
    for number, title in enumerate(dict.fromkeys(own.experiment for own in result.series), 1):
        group = [own for own in result.series if own.experiment == title]
        lines = " Points are measured; lines have the slope that theory gives." * (
            group[0].expected is not None
        )
        found[f"experiment-{number}"] = Drawing(
            title, f"Error against {group[0].axis}.{lines}", partial(_convergence, group)
        )
        if group[0].axis != "budget" and group[0].expected is not None:
            found[f"bias-{number}"] = Drawing(
                title, "The bias itself, with its sign.", partial(_bias, group[0])
            )
    return found
