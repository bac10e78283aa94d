"""Adaptive importance sampling, group by group, for hierarchical and separable models.

    p(y) = integral of p(shared) prod_s [ integral of p(y_s | local_s, shared) p(local_s) ]

Each small integral gets its own proposal, so the gap grows with the number of groups in
proportion, not exponentially. With nothing shared it costs about as much as `adaptive`; otherwise
some hundreds of times more, which pays only where `adaptive` fails.
"""

import dataclasses

import numpy as np

from boed.estimators import adaptive
from boed.estimators.base import Estimator, Size, Terms, needs_density
from boed.evidence.adaptive import adaptive_evidence, sampled_evidence
from boed.evidence.bounds import Bounds
from boed.evidence.draws import remembered
from boed.evidence.effort import FIRST_DRAWS, GROWTH
from boed.evidence.experiment import Experiment, Outer
from boed.evidence.groups import Groups
from boed.evidence.hierarchy import shared_evidence
from boed.evidence.integrand import Integrand, Points
from boed.evidence.ladder import Evidence
from boed.evidence.meter import Meter
from boed.evidence.plates import Plates, find_plates
from boed.sampling import Seed

_MANY_COORDINATES = 20


def plates_of(experiment: Experiment, goal: bool) -> Plates | None:
    """Found once for a design, and not counted as a replicate's work."""
    key = experiment.belief.token, goal, *(value.tobytes() for value in experiment.design.values())

    def find() -> Plates | None:
        finely_solved = Experiment(experiment.setup, experiment.design)
        return find_plates(Integrand(finely_solved, outcome=True, goal=goal))

    return remembered(key, 0, Meter(), find)


def _hierarchical(experiment: Experiment) -> bool:
    plates = plates_of(experiment, goal=False)
    return bool(plates and len(plates.shared))


def obstacle(experiment: Experiment) -> str | None:
    if experiment.problem.data or experiment.setup.slow or experiment.has_plugin_likelihood:
        return "it takes neither data, nor a plug-in likelihood, nor a slow simulator"
    return needs_density(experiment) or (
        None
        if plates_of(experiment, goal=False)
        else "the readings fall into no independent groups"
    )


def _evidence(integrand: Integrand, outer: Outer, top_level: int, seed: Seed) -> Evidence:
    plates = plates_of(integrand.experiment, integrand.goal) if integrand.outcome else None
    if plates is None or (integrand.n_states > 1 and not len(plates.shared)):
        return adaptive_evidence(integrand, outer, top_level, seed)
    if len(plates.shared):
        return shared_evidence(integrand, plates, outer, top_level, seed)
    count, generator = outer.draws.shape[1], seed.spawn("own").generator()
    whole = integrand.own_points(outer, generator)
    groups = Groups(integrand, plates, Points(whole.u[:0], whole.state), outer.given)
    own = groups.split(whole.u, generator)
    each = sampled_evidence(
        groups, groups.columns, own, np.repeat(outer.log_weight, plates.n_groups), top_level, seed
    )
    lower, upper, mean = (
        a.reshape(count, -1).sum(axis=1)
        for a in (each.bounds.lower, each.bounds.upper, each.mean_log_likelihood)
    )
    return Evidence(Bounds(lower, upper), mean, np.zeros(count), each.effective_size)


def terms(experiment: Experiment, size: Size, seed: Seed) -> Terms:
    # Among many groups some are outliers anyway, so oversampling the tails only wastes outcomes.
    return adaptive.terms(experiment, size, seed, _evidence, widen=not _hierarchical(experiment))


def supersedes_others(experiment: Experiment) -> bool:
    """With many groups under an ODE, fitting them all at once takes more solves, and fails."""
    many = experiment.solving and experiment.model.dimension >= _MANY_COORDINATES
    return bool(many and not obstacle(experiment) and _hierarchical(experiment))


def _start_up(experiment: Experiment, size: Size) -> float:
    calls = 300 if _hierarchical(experiment) else 15
    return calls * experiment.call_overhead * 2 ** adaptive.top_level(size)


def _runs(experiment: Experiment, size: Size) -> float:
    level = adaptive.top_level(size)
    each = 5500 * 3**level if _hierarchical(experiment) else 100 * 2**level
    return (2 - experiment.targets.everything) * each * size.n_outer


GROUPED: Estimator = dataclasses.replace(
    adaptive.ADAPTIVE,
    name="grouped",
    terms=terms,
    summary="importance sampling for each group of readings",
    obstacle=obstacle,
    runs=_runs,
    overhead=lambda experiment, size: 0.0,  # a group's matrices are small
    start_up=_start_up,
    first=lambda experiment: Size(32, FIRST_DRAWS),
    most_inner=FIRST_DRAWS * GROWTH**4,
)
