"""A scenario's shapes, prior and simulated data, for a user to check before a long run."""

import math
from dataclasses import dataclass

import numpy as np

from boed.analysis.learning import RANGE, belief_draws
from boed.analysis.predictive import single_readings
from boed.arrays import Array, Shape, own_shape, varies
from boed.evidence.experiment import Experiment
from boed.model.nodes import Observation
from boed.sampling import Seed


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
    return Value(
        name,
        role,
        shape,
        tuple(np.quantile(1.0 * numbers, RANGE).tolist()) if numbers.size else None,
    )


def inspect(
    experiment: Experiment, design_name: str, infeasible: dict[str, list[str]], seed: Seed
) -> Inspection:
    problem, model, setup = experiment.problem, experiment.model, experiment.setup
    draws = belief_draws(
        experiment, seed, 32 if setup.slow else 2 ** int(np.log2(min(2048, experiment.batch)))
    )
    scope = experiment.scope(draws)
    values = [
        _value(n, "constant", own_shape(v), v)
        for n, v in model.fixed.items()
        if isinstance(v, np.ndarray) and n != "pi"
    ]
    values += [
        _value(name, "design", value.shape, value) for name, value in experiment.design.items()
    ]
    for name in model.nodes:
        if "(" not in name and name not in model.observations and not model.follows_outcomes(name):
            role = (
                "parameter"
                if name in model.named_parameters
                else "formula"
                if varies(scope[name])
                else "fixed formula"
            )
            values.append(_value(name, role, own_shape(scope[name]), scope[name]))
    readings = 0
    for name, simulated in single_readings(experiment, experiment.design, draws, seed).items():
        node, shape = model.nodes[name], simulated.shape[:-1]
        assert isinstance(node, Observation)
        repeats = (
            node.repeats.evaluate(scope.needing(node.repeats.names))[..., 0, 0]
            if node.repeats
            else np.ones(())
        )
        readings += int(repeats.sum() * max(math.prod(shape) // repeats.size, 1))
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
