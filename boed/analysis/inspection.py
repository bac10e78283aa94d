"""A scenario's shapes, prior and simulated data, for a user to check before a long run."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from boed.analysis.learning import RANGE, belief_draws
from boed.analysis.predictive import single_readings
from boed.arrays import Array, Shape, own_shape, varies
from boed.errors import InputError, suggestion
from boed.estimators import AUTO
from boed.evidence.consistency import SLOW_DRAWS, SLOW_RUNS, check_likelihood
from boed.evidence.experiment import Experiment
from boed.evidence.preparation import prepare
from boed.evidence.setup import Setup
from boed.formula import Tally
from boed.model.graph import Model, Scope
from boed.model.nodes import Observation
from boed.model.problem import Problem
from boed.model.variables import Design
from boed.optimisation.search import starting_points
from boed.optimisation.space import Space
from boed.ranking import Entry, Standing
from boed.sampling import Seed

_MOST_ELEMENTS = 2**23  # of one value, over all the draws
_SECONDS = 20.0  # for the parts of a check that can be left out
_TRIAL_SHARE = 0.1  # of those seconds, for one batch of a user's code
_MOST_SIMULATED = 50  # candidates; the rest are run on two draws


@dataclass(frozen=True)
class Value:
    """`quantiles` are the 5%, 50% and 95% points, over draws and elements."""

    name: str
    role: str
    shape: Shape
    quantiles: tuple[float, ...] | None


@dataclass(frozen=True)
class Inspection:
    """`unchecked` says what there was no time for."""

    title: str
    design_name: str
    values: list[Value]
    readings: int
    data_rows: int
    seconds_per_run: float | None
    likelihood_checked: bool
    infeasible: dict[str, list[str]]
    unchecked: list[str] = field(default_factory=list)


def _value(name: str, role: str, shape: Shape, values: Array) -> Value:
    numbers = values[np.isfinite(values)] if values.dtype.kind != "U" else np.empty(0)
    quantiles = tuple(np.quantile(1.0 * numbers, RANGE).tolist()) if numbers.size else None
    return Value(name, role, shape, quantiles)


def _computed_names(model: Model) -> list[str]:
    """The parameters and formulas that the user named and that use no outcome."""
    named = (name for name in model.nodes if "(" not in name and name not in model.observations)
    return [name for name in named if not model.follows_outcomes(name)]


def _affordable(setup: Setup, wanted: int, seconds: float) -> int:
    """Draws for one batch, which cannot be interrupted."""
    return int(max(min(wanted, _TRIAL_SHARE * seconds / (setup.seconds_per_run or 1e-9)), 2))


def _draw_count(experiment: Experiment, seed: Seed, seconds: float) -> int:
    """Also checks the shapes of formulas that no reading uses, which nothing else tries out."""
    model, tally, pair = experiment.model, Tally(), belief_draws(experiment, seed, 2)
    trial = Scope(model, experiment.inputs, pair.z, pair.state, tally=tally)
    trial.needing(frozenset(_computed_names(model)))
    wanted = 32 if experiment.setup.slow else min(2048, experiment.batch)
    wanted = _affordable(experiment.setup, wanted, seconds)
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
    experiment: Experiment,
    design_name: str,
    infeasible: dict[str, list[str]],
    seed: Seed,
    seconds: float = _SECONDS,
) -> Inspection:
    problem, setup = experiment.problem, experiment.setup
    if design_name not in infeasible:
        problem.cost(experiment.design)  # so that a fault in it does not wait for a run
    draws = belief_draws(experiment, seed, _draw_count(experiment, seed, seconds))
    scope = experiment.scope(draws)
    values, readings = list(_model_values(experiment, scope)), 0
    for name, simulated in single_readings(experiment, experiment.design, draws, seed).items():
        shape = simulated.shape[:-1]
        readings += _reading_count(scope, name, shape)
        values.append(_value(name, "observation", shape, simulated))
    checked = experiment.has_plugin_density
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


def one_design(
    problem: Problem, design: Mapping[str, Any] | str | None
) -> tuple[str, Mapping[str, Any] | Design]:
    """With its name; by default the first feasible candidate, or else an even spread."""
    if design is None:
        design = next(
            (name for name, values in problem.candidates.items() if not problem.breaks(values)),
            None,
        )
    if design is None:
        space = Space(problem)
        return "an even spread", space.design(starting_points(space, Seed(0))[0])
    if not isinstance(design, str):
        return "design", design
    if design not in problem.candidates:
        raise InputError(
            f"no candidate is named '{design}'{suggestion(design, problem.candidates)}"
        )
    return design, problem.candidates[design]


def _simulate(experiment: Experiment, seconds: float) -> None:
    wanted = 8 if experiment.setup.slow else min(8 * experiment.batch, 1024)
    experiment.outer(Seed(0), _affordable(experiment.setup, wanted, seconds))


def _try_candidates(
    setup: Setup, seconds: float, tell: Callable[[str], None]
) -> dict[str, list[str]]:
    """What each candidate breaks, for as many as there is time to run."""
    candidates, tried, deadline = setup.problem.candidates, {}, time.time() + seconds
    for number, (name, design) in enumerate(candidates.items(), 1):
        if time.time() > deadline:
            break
        tell(f"Running the model at candidate {number:,} of {len(candidates):,}")
        standing = Standing(Entry(name, "candidate", design), setup, AUTO)
        tried[name] = standing.breaks
        if standing.pursuit and number <= _MOST_SIMULATED:
            _simulate(standing.pursuit.experiment, seconds)
    return tried


def check_problem(
    problem: Problem,
    design: Mapping[str, Any] | str | None = None,
    seconds: float | None = None,
    tell: Callable[[str], None] = lambda stage: None,
) -> Inspection:
    """Run the model at the candidates, for about `seconds` at most, and describe it at one design.

    `tell` hears of each stage as it begins.
    """
    seconds, unchecked = seconds or _SECONDS, []
    with problem.working():
        tell("Fitting the data" if problem.data else "Trying out the model")
        space = Space(problem)
        setup = prepare(problem, space.design(starting_points(space, Seed(0))[0]))
        tried = _try_candidates(setup, seconds / 2, tell)
        if left := len(problem.candidates) - len(tried):
            unchecked.append(f"the last {left:,} of the {len(problem.candidates):,} candidates")
        name, stated = one_design(problem, design)
        tell(f"Simulating the design '{name}'")
        experiment = Experiment(setup, problem.read_design(stated))
        _simulate(experiment, seconds)
        checked = experiment.has_plugin_density
        if checked and SLOW_RUNS * (setup.seconds_per_run or 0) > seconds and setup.slow:
            checked = False
            unchecked.append("whether the likelihood's log_prob agrees with its simulate")
        elif checked and setup.slow:  # a quick one was tested as it was prepared
            tell("Testing log_prob against simulate")
            check_likelihood(experiment, SLOW_DRAWS)
        infeasible = {candidate: breaks for candidate, breaks in tried.items() if breaks}
        found = inspect(experiment, name, infeasible, Seed(0), seconds)
    return replace(found, likelihood_checked=checked, unchecked=unchecked)
