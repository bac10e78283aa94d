"""A sum over every possible outcome, in place of simulating them (Rainforth et al. 2018).

    EIG = sum_y p(y) [ E(log p(y | theta) | y) - log p(y) ]

Only the expectations over the prior are sampled, on two pools as in `pool`, so the error falls as
for an ordinary integral. With no continuous parameter the answer is exact. It costs 2M model runs.
"""

import math
from functools import partial

import numpy as np

from boed.arrays import Array, spans
from boed.estimators import pool
from boed.estimators.base import Estimator, Size, Terms, needs_density, starting
from boed.estimators.conditionals import conditionals
from boed.estimators.pools import Pools
from boed.evidence.bounds import Bounds
from boed.evidence.experiment import Experiment, chosen, trial_offsets
from boed.model.graph import Scope
from boed.sampling import Seed

MOST_OUTCOMES = 2**16
_MOST_WITH_TARGETS = 256  # each is scored against every outer draw's own inner set


def every_outcome(experiment: Experiment) -> dict[str, Array] | None:
    """All possible outcomes along the outer axis, or None if they are too many."""
    model = experiment.model
    z = trial_offsets(model.dimension).swapaxes(1, 2) + experiment.belief.mean[:, None, None]
    state = np.array([[0], [model.n_states - 1]])
    listed: dict[str, Array] = {}
    count = 1
    for name in model.observations:
        distribution = Scope(model, {**experiment.inputs, **listed}, z, state).distribution(name)
        largest, shape = distribution.largest(), experiment.shapes[name]
        if largest is None or largest.shape[-2] > 1 or math.prod(shape) > 16:
            return None
        largest = np.broadcast_to(largest, (*shape, 1, count))
        lengths = largest.max(axis=(-1, -2)).ravel() + 1
        if not 1 <= count * lengths.prod() <= MOST_OUTCOMES:
            return None
        grid = np.indices((*lengths.astype(int), count)).reshape(len(lengths) + 1, -1)
        values, earlier = grid[:-1].reshape(*shape, 1, -1).astype(float), grid[-1]
        possible = np.flatnonzero(
            (values <= largest[..., earlier]).reshape(-1, len(earlier)).all(axis=0)
        )
        listed = {**chosen(listed, earlier[possible]), name: values[..., possible]}
        count = len(possible)
    return listed


def _count(listed: dict[str, Array]) -> int:
    return max(value.shape[-1] for value in listed.values())


def obstacle(experiment: Experiment) -> str | None:
    most = MOST_OUTCOMES if experiment.targets.everything else _MOST_WITH_TARGETS
    listed = every_outcome(experiment)
    if listed is None or _count(listed) > most:
        return f"the outcomes are continuous, unbounded, or more than {most:,}"
    return needs_density(experiment)


def terms(experiment: Experiment, size: Size, seed: Seed, both: bool = True) -> Terms:
    listed = every_outcome(experiment)
    assert listed is not None
    pools = Pools(experiment, size, seed)
    count = _count(listed)
    stacked = {
        name: np.resize(v.T, (pools.copies * count, *v.T.shape[1:])).T for name, v in listed.items()
    }
    ends, mean_log_likelihood = pools.marginal(stacked, both)
    lower, upper, mean_log_likelihood = (
        each.reshape(pools.copies, count).T
        for each in (ends.lower, ends.upper, mean_log_likelihood)
    )
    if experiment.targets.everything:
        # The sum is the estimate: its terms are no sample, so none of them can "dominate".
        bounds = _expected(upper, Bounds.exactly(mean_log_likelihood) - Bounds(lower, upper))
        draws = math.inf if pools.exact else size.n_inner
        return Terms(bounds, np.zeros(pools.copies), draws=draws)
    outer = pools.outer(widen_noise=False)
    outcomes = [chosen(listed, part) for part in spans(count, 1)]
    marginal = Bounds(*(end.repeat(size.n_outer, axis=1) for end in (lower, upper)))
    known = conditionals(pools, outer, outcomes, marginal.lower if both else np.array(-np.inf))
    # Each outcome's chance is that given the goal and the set that holds the draw.
    return Terms(_expected(known.upper, known - marginal), outer.log_weight)


def _expected(log_chances: Array, bounds: Bounds) -> Bounds:
    """Over the outcomes, which lie along the first axis."""
    chances = np.exp(log_chances)
    ends = (np.where(chances > 1e-30, chances * end, 0) for end in (bounds.lower, bounds.upper))
    return Bounds(*(end.sum(axis=0) for end in ends))


def runs(experiment: Experiment, size: Size) -> float:
    return 2 * size.n_inner if experiment.targets.everything else pool.runs(experiment, size)


def overhead(experiment: Experiment, size: Size) -> float:
    """As if there were a few hundred outcomes; listing them would itself take work."""
    scores = 0 if experiment.targets.everything else pool.overhead(experiment, size)
    return 1e4 + 200.0 * size.n_inner + scores


ENUMERATE = Estimator(
    "enumerate",
    terms,
    "bracketed",
    summary="a sum over every possible outcome",
    obstacle=obstacle,
    runs=runs,
    overhead=overhead,
    start_up=pool.start_up,
    first=starting(Size(256, 256), Size(64, 64)),
    most_outer=lambda experiment, n_inner: n_inner,
    growth=(4, 4),
    quick_terms=partial(terms, both=False),
)
