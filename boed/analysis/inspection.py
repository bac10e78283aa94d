"""A scenario's shapes, prior and simulated data, for a user to check before a long run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boed.analysis.learning import RANGE, belief_draws
from boed.analysis.predictive import single_readings
from boed.arrays import Array, Shape, own_shape, varies
from boed.evidence.experiment import Experiment
from boed.formula import Tally
from boed.model.graph import Model, Scope
from boed.model.nodes import Observation
from boed.sampling import Seed

_MOST_ELEMENTS = 2**23  # of one value, over all the draws


@dataclass(frozen=True)
class Value:
    """`quantiles` are the 5%, 50% and 95% points, over draws and elements."""

    name: str
    role: str
    shape: Shape
    quantiles: tuple[float, ...] | None


@dataclass(frozen=True)
class Inspection:
    title: str
    design_name: str
    values: list[Value]
    readings: int
    data_rows: int
    seconds_per_run: float | None
    likelihood_checked: bool
    infeasible: dict[str, list[str]]


def _value(name: str, role: str, shape: Shape, values: Array) -> Value:
    numbers = values[np.isfinite(values)] if values.dtype.kind != "U" else np.empty(0)
    quantiles = tuple(np.quantile(1.0 * numbers, RANGE).tolist()) if numbers.size else None
    return Value(name, role, shape, quantiles)


def _computed_names(model: Model) -> list[str]:
    """The parameters and formulas that the user named and that use no outcome."""
    named = (name for name in model.nodes if "(" not in name and name not in model.observations)
    return [name for name in named if not model.follows_outcomes(name)]


def _draw_count(experiment: Experiment, seed: Seed) -> int:
    """Also checks the shapes of formulas that no reading uses, which nothing else tries out."""
    model, tally, pair = experiment.model, Tally(), belief_draws(experiment, seed, 2)
    trial = Scope(model, experiment.inputs, pair.z, pair.state, tally=tally)
    trial.needing(frozenset(_computed_names(model)))
    wanted = 32 if experiment.setup.slow else min(2048, experiment.batch)
    return 2 ** int(math.log2(min(wanted, max(_MOST_ELEMENTS // tally.width, 8))))


def _model_values(experiment: Experiment, scope: Scope) -> Iterator[Value]:
    model = experiment.model
    for name, value in model.fixed.items():
        if isinstance(value, np.ndarray) and name != "pi":
            yield _value(name, "constant", own_shape(value), value)
    for name, value in experiment.design.items():
        yield _value(name, "design", value.shape, value)
    parameters = set(model.named_parameters)
    for name in _computed_names(model):
        value = scope[name]
        role = "formula" if varies(value) else "fixed formula"
        yield _value(name, "parameter" if name in parameters else role, own_shape(value), value)


def _reading_count(scope: Scope, name: str, shape: Shape) -> int:
    node, repeats = scope.model.nodes[name], np.ones(())
    assert isinstance(node, Observation)
    if node.repeats:
        repeats = node.repeats.evaluate(scope.needing(node.repeats.names))
    return int(repeats.sum() * max(math.prod(shape) // repeats.size, 1))


def inspect(
    experiment: Experiment, design_name: str, infeasible: dict[str, list[str]], seed: Seed
) -> Inspection:
    problem, setup = experiment.problem, experiment.setup
    if design_name not in infeasible:
        problem.cost(experiment.design)  # so that a fault in it does not wait for a run
    draws = belief_draws(experiment, seed, _draw_count(experiment, seed))
    scope = experiment.scope(draws)
    values, readings = list(_model_values(experiment, scope)), 0
    for name, simulated in single_readings(experiment, experiment.design, draws, seed).items():
        shape = simulated.shape[:-1]
        readings += _reading_count(scope, name, shape)
        values.append(_value(name, "observation", shape, simulated))
    checked = experiment.has_plugin_likelihood and experiment.has_density
    return Inspection(
        problem.title,
        design_name,
        values,
        readings,
        len(problem.data.rows),
        setup.seconds_per_run,
        checked,
        infeasible,
    )
