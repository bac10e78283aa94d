"""Figures of the estimator comparison and of the convergence study."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from boed.output.wording import Unit
from boed.report.method_sections import by_experiment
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
    for number, estimator in enumerate(result.estimators):
        rate = estimator.rate_in_seconds if cost == "seconds" else estimator.rate_in_runs
        label = text(estimator.name, 16) + (f" ({rate:z.2f})" if rate is not None else "")
        errors = [unit.scale * max(rung.rmse, 1e-9) for rung in estimator.ladder]
        costs = [max(getattr(rung, cost), 1e-6) for rung in estimator.ladder]
        axes.plot(costs, errors, label=label, **_look(number))
    floor = unit.scale * max(result.reference.se or 0, 1e-9)
    axes.axhline(floor, color=GREY, ls=":", label="reference's error")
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
    for number, effect in enumerate(result.inner_effect):
        for end, style in (("upper", "-"), ("lower", "--")):
            values = unit.scale * np.array(getattr(effect, end), float)
            label = f"{text(effect.name)} {end}, N = {effect.n_outer}"
            axes.plot(effect.n_inner, values, ls=style, label=label, **_look(number))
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
    for number, series in enumerate(group):
        label, look = text(series.name), _look(number)
        if series.expected is None:
            axes.plot(series.budgets, series.errors, label=label, **look)
        else:
            label += f" (slope {series.slope:z.2f})"
            look["lw"] = 0
            axes.plot(series.budgets, series.errors, label=label, **look)
            x = np.array(series.budgets)
            level = np.mean(np.log(series.errors) - series.expected * np.log(x))
            axes.plot(x, np.exp(level) * x**series.expected, color=COLOURS[number], lw=0.9)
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
    for number, (title, group) in enumerate(by_experiment(result).items(), 1):
        first = group[0]
        caption = f"Error against {first.axis}."
        if first.expected is not None:
            caption += " Points are measured; lines have the slope that theory gives."
        found[f"experiment-{number}"] = Drawing(title, caption, partial(_convergence, group))
        if first.axis != "budget" and first.expected is not None:
            caption = "The bias itself, with its sign."
            found[f"bias-{number}"] = Drawing(title, caption, partial(_bias, first))
    return found
