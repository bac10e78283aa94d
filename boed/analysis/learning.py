"""How narrow the posterior will be, in the user's own units."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from boed.arrays import Array, own_shape, shares
from boed.errors import RunError
from boed.estimators.base import Size
from boed.estimators.grouped import plates_of
from boed.estimators.pool import Pools
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment, Outer
from boed.evidence.hierarchy import posterior_points
from boed.evidence.integrand import Integrand
from boed.evidence.pool import pool_tiles
from boed.evidence.rivals import fitted_rivals, resampled, whole_draws
from boed.formula import Name
from boed.model.graph import FUTURE
from boed.results import Estimate, Identified, Learned
from boed.sampling import Seed

RANGE = (0.05, 0.5, 0.95)
_MOST_QUANTITIES = 12
_MOST_LEVELS = 12  # of a quantity that is treated as discrete
_POSTERIOR_DRAWS = 512


def _quantities(
    experiment: Experiment, draws: Draws, seed: Seed
) -> Iterator[tuple[str, str, Array]]:
    """Name, unit and `(n_inner, n_outer)` values of each element that the goal is about."""
    problem, scope = experiment.problem, experiment.scope(draws, run=False)
    formulas = {target.text: target.expression for target in problem.goal.targets}
    formulas = formulas or {name: Name(name) for name in problem.model.named_parameters}
    values = {text: f.evaluate(scope.needing(f.names)) for text, f in formulas.items()}
    if FUTURE in problem.model.nodes:
        noise = seed.generator().standard_normal((*experiment.noise_shapes[FUTURE], *draws.shape))
        values = {"the predicted outcome": scope.distribution(FUTURE).from_normal(noise)}
    for name, value in values.items():
        unit = problem.units.get(name.split("[")[0], "")
        for element in np.ndindex(own_shape(value)):
            label = f"{name}[{','.join(map(str, element))}]" if element else name
            yield label, unit, np.broadcast_to(1.0 * value[element], draws.shape)


def belief_draws(experiment: Experiment, seed: Seed, count: int) -> Draws:
    """A row of equally weighted draws of what is known now."""
    draws = experiment.sample(seed, count, widen=False)
    if np.ptp(draws.log_weight) > 1e-9:
        draws = draws.rows(resampled(shares(draws.log_weight), count, seed.generator())[:, 0])
    return Draws(draws.z, draws.state, np.zeros(draws.shape)).transposed()


def _posteriors(experiment: Experiment, best: Estimate, seed: Seed) -> tuple[Outer, Draws]:
    assert best.plan is not None
    slow, estimator = experiment.setup.slow, best.plan.estimator
    if estimator == "grouped" and (plates := plates_of(experiment, False)) and len(plates.shared):
        outer = experiment.outer(seed, 32 if experiment.solving else 128, widen=False)
        integrand = Integrand(experiment, outcome=True, goal=False)
        points = posterior_points(integrand, plates, outer, _POSTERIOR_DRAWS, seed.spawn("inner"))
        return outer, whole_draws(integrand, points, outer)
    if estimator == "adaptive" or (estimator not in ("pool", "enumerate") and not slow):
        count = 2 if slow else int(np.clip(2e9 / (1500 * (experiment.cost_per_run + 200)), 16, 256))
        outer = experiment.outer(seed, 2 ** int(np.log2(count)), widen=False)
        integrand = Integrand(experiment, outcome=True, goal=False)
        level = 2 if best.plan.n_inner > 128 else 1
        count, inner = _POSTERIOR_DRAWS, seed.spawn("inner")
        return outer, fitted_rivals(integrand, outer, level, count, inner, count)[0]
    members = 512 if slow else int(np.clip(8 * best.plan.n_inner, 4096, 2**15))
    pools = Pools(experiment, Size(256, members), seed)
    outer = pools.outer(widen_noise=False)
    log_weights = np.full((len(pools.own.state), 256), -np.inf)
    for tile, rows, _ in pool_tiles(experiment, pools.own, outer.given, np.full(256, -np.inf)):
        log_weights[rows, tile.outcomes] = tile.values + tile.shift
    picks = resampled(shares(log_weights), _POSTERIOR_DRAWS, seed.spawn("picks").generator())
    return outer, Draws(pools.own.z[:, picks, 0], pools.own.state[picks, 0], np.zeros((1, 1)))


def what_is_learned(experiment: Experiment, best: Estimate, seed: Seed) -> dict[str, Any]:
    if not experiment.has_density:
        raise RunError("the likelihood has no log_prob")
    if best.bounds is None or best.bounds[1] is None or best.bounds[1] - best.bounds[0] > 0.5:
        raise RunError("the posteriors were not resolved well enough to trust their widths")
    outer, posteriors = _posteriors(experiment, best, seed)
    weights = shares(outer.log_weight)
    now = belief_draws(experiment, seed.spawn("now"), 256 if experiment.setup.slow else 8192)
    learned, identified = [], []
    priors, afters = (_quantities(experiment, draws, seed) for draws in (now, posteriors))
    pairs = itertools.islice(zip(priors, afters, strict=True), _MOST_QUANTITIES)
    for (name, unit, before), (_, _, after) in pairs:
        if len(np.unique(before)) <= _MOST_LEVELS:
            identified.append(_identified(name, before, after, weights))
        else:
            learned.append(_learned(name, unit, before, after, weights))
    return {"learned": learned, "identified": identified}


def _identified(name: str, before: Array, after: Array, weights: Array) -> Identified:
    """The chance that the likeliest value is the true one. `after` is `(draws, experiments)`."""
    levels, counts = np.unique(before, return_counts=True)
    chances = (after == levels[:, None, None]).mean(axis=1).max(axis=0)
    return Identified(name=name, before=counts.max() / counts.sum(), after=weights @ chances)


def _learned(name: str, unit: str, before: Array, after: Array, weights: Array) -> Learned:
    low, median, high = np.quantile(before, RANGE)
    lows, medians, highs = np.quantile(after, RANGE, axis=0)
    typical = np.argsort(np.abs(medians - median))[: max(len(medians) // 4, 1)]
    below, above = (float(np.median((ends - medians)[typical])) for ends in (lows, highs))
    narrow, wide = np.quantile(highs - lows, [0.05, 0.95], weights=weights, method="inverted_cdf")
    return Learned(
        name=name,
        unit=unit,
        before=(low, high),
        median=median,
        after=(median + below, median + above),
        width=weights @ (highs - lows),
        width_spread=(narrow, wide),
    )
