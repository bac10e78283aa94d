"""How narrow the posterior will be, in the user's own units."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from boed.analysis.discreteness import is_discrete
from boed.analysis.posteriors import Posteriors, attempts
from boed.arrays import Array, own_shape, shares
from boed.errors import RunError
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment
from boed.evidence.rivals import resampled
from boed.formula import Name
from boed.model.graph import FUTURE
from boed.output.wording import listed
from boed.results import Estimate, Identified, Learned
from boed.sampling import Seed

RANGE = (0.05, 0.5, 0.95)
_MOST_QUANTITIES = 12
_WIDEST_GAP = 0.5  # nats between the bounds, beyond which no posterior is worth trying for
_FEWEST_DRAWS = 25  # effective, that can place a 90% range
_TYPICAL_DRAWS = 100  # effective, for the median outcome; fewer make ranges some percent too narrow
_MOST_UNRESOLVED = 0.05  # share of outcomes that may have too few, and be set aside
_FALSE_ALARM = 2e-4  # chance that a sound posterior fails its calibration on one side
_SLACK = 0.02  # in a claimed chance, for the posteriors' own sampling error


class _Quantity(NamedTuple):
    """An element that the goal is about. `values` are `(draws, outcomes)`."""

    name: str
    unit: str
    discrete: bool
    values: Array


def _quantities(experiment: Experiment, draws: Draws, seed: Seed) -> Iterator[_Quantity]:
    problem, scope = experiment.problem, experiment.scope(draws, run=False)
    if FUTURE in problem.model.nodes:
        law = scope.law(FUTURE)
        noise = seed.generator().standard_normal((*law.noise_shape, *draws.shape))
        found = {"the predicted outcome": (law.is_discrete, law.from_normal(noise))}
    else:
        formulas = {target.text: target.expression for target in problem.goal.targets}
        formulas = formulas or {name: Name(name) for name in problem.model.named_parameters}
        found = {
            text: (
                is_discrete(formula, problem.model),
                formula.evaluate(scope.needing(formula.names)),
            )
            for text, formula in formulas.items()
        }
    for name, (discrete, value) in found.items():
        unit = problem.units.get(name.split("[")[0], "")
        for element in np.ndindex(own_shape(value)):
            label = f"{name}[{','.join(map(str, element))}]" if element else name
            yield _Quantity(
                label, unit, discrete, np.broadcast_to(1.0 * value[element], draws.shape)
            )


def belief_draws(experiment: Experiment, seed: Seed, count: int) -> Draws:
    """A row of equally weighted draws of what is known now."""
    draws = experiment.sample(seed, count, widen=False)
    if np.ptp(draws.log_weight) > 1e-9:
        draws = draws.rows(resampled(shares(draws.log_weight), count, seed.generator())[:, 0])
    return Draws(draws.z, draws.state, np.zeros(draws.shape)).transposed()


def what_is_learned(experiment: Experiment, best: Estimate, seed: Seed) -> dict[str, Any]:
    """From the first posteriors that pass their checks; it is an error if none do."""
    if not experiment.has_density:
        raise RunError("posteriors cannot be had by simulation alone")
    lower, upper = best.bounds or (0, None)
    if best.plan is None or upper is None or upper - lower > _WIDEST_GAP:
        raise RunError("the posteriors were not resolved well enough to trust their widths")
    now = belief_draws(experiment, seed.spawn("now"), 256 if experiment.setup.slow else 8192)
    priors = list(itertools.islice(_quantities(experiment, now, seed), _MOST_QUANTITIES))
    for posteriors in attempts(experiment, best.plan, seed):
        afters, truths = (
            [
                each.values
                for _, each in zip(priors, _quantities(experiment, draws, own), strict=False)
            ]
            for draws, own in (
                (posteriors.draws, seed.spawn("after")),
                (posteriors.outer.draws, seed.spawn("truth")),
            )
        )
        if not (fault := _fault(posteriors, priors, afters, truths)):
            weights = shares(posteriors.outer.log_weight) * (posteriors.sizes >= _FEWEST_DRAWS)
            return _described(priors, afters, weights / weights.sum())
    raise RunError(fault)


def _fault(
    posteriors: Posteriors, priors: list[_Quantity], afters: list[Array], truths: list[Array]
) -> str:
    """Why these posteriors cannot be trusted, if they cannot."""
    weights, sizes = shares(posteriors.outer.log_weight), posteriors.sizes
    for least, most in ((_FEWEST_DRAWS, _MOST_UNRESOLVED), (_TYPICAL_DRAWS, 0.5)):
        if (share := weights @ (sizes < least)) > most:
            return f"{share:.0%} of the simulated posteriors rest on under {least} effective draws"
    count = round(1 / np.square(weights).sum())
    for quantity, after, truth in zip(priors, afters, truths, strict=True):
        low, high = (
            _likeliest(after) if quantity.discrete else np.quantile(after, RANGE[::2], axis=0)
        )
        # An atom at an end of a range makes it hold more than 90%.
        claimed, held = (weights @ ((low <= x) & (x <= high)).mean(axis=0) for x in (after, truth))
        hits = round(held * count)
        too_few = special.bdtr(hits, count, max(claimed - _SLACK, 0))
        too_many = special.bdtr(count - hits, count, max(1 - claimed - _SLACK, 0))
        if min(too_few, too_many) < _FALSE_ALARM:
            return (
                f"in simulated experiments, what the posterior of {quantity.name} gave a chance of"
                f" {claimed:.0%} was true {held:.0%} of the time"
            )
    return ""


def _likeliest(values: Array) -> Array:
    """Each column's commonest value, twice: the ends of the range that holds it alone."""
    counted = (np.unique(column, return_counts=True) for column in values.T)
    return np.tile([levels[counts.argmax()] for levels, counts in counted], (2, 1))


def _described(priors: list[_Quantity], afters: list[Array], weights: Array) -> dict[str, Any]:
    learned, identified, flat = [], [], []
    for (name, unit, discrete, before), after in zip(priors, afters, strict=True):
        if discrete:
            now, then = (
                (x == _likeliest(x)[0]).mean(axis=0) for x in (before.reshape(-1, 1), after)
            )
            identified.append(Identified(name=name, before=now[0], after=weights @ then))
            continue
        kept = weights > 0
        quantity = _learned(name, unit, before, after[:, kept], weights[kept])
        if quantity.width > 0 and quantity.before[0] < quantity.before[1]:
            learned.append(quantity)
        else:
            flat.append(name)
    notes = []
    if flat:
        notes = [
            f"The range of {listed(flat)}: left out, because one value holds nine tenths of its"
            " probability."
        ]
    return {"learned": learned, "identified": identified, "notes": notes}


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
