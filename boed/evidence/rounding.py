"""Refusing a model whose readings or parameters lie where doubles can no longer tell values apart.

There a rounded or clipped value would be scored as if it were the true one. That is harmless if
the next double scores the same, as a rate of 1e-300 does for a count, so that is the test.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from boed.arrays import Array, shares, total
from boed.distributions.bounded import SMALLEST
from boed.errors import InputError
from boed.evidence.experiment import Experiment, Outer, log_density
from boed.model.nodes import shown
from boed.sampling import Seed

_TRIALS = 256
_MOST_HARM = 5e-4  # mean squared change in a log-likelihood, which is about the bias in nats
_CLIPPED = 1e10  # times SMALLEST: a fair neighbour for a value that stands for all smaller ones
_NUDGE = 0.01  # in prior sds; a parameter that does not follow it has run out of digits


def check_rounding(experiment: Experiment) -> None:
    if not experiment.has_density:
        return
    outer = experiment.outer(Seed(0).spawn("rounding"), min(_TRIALS, experiment.batch))
    _check_parameters(experiment, outer)
    if not experiment.has_plugin_likelihood:  # whose outcomes may be counts
        _check_readings(experiment, outer)


def _neighbours(value: Array) -> list[Array]:
    clipped = (value > 0) & (value <= SMALLEST)
    return [
        np.where(clipped, _CLIPPED * SMALLEST, np.nextafter(value, towards))
        for towards in (-np.inf, np.inf)
    ]


def _harm(score: Callable[[Array], Array], value: Array, neighbours: list[Array]) -> Array:
    """For each draw. Only a term's lesser change counts, since one side may be past a limit."""
    changes = np.square([score(neighbour) for neighbour in neighbours] - score(value))
    return np.fmin(total(np.fmin.reduce(changes)), 1)[0]


def _refuse_if(harm: Array, outer: Outer, value: Array, key: str, advice: str) -> None:
    if (weighted := harm * shares(outer.log_weight)).sum() > _MOST_HARM:
        example = shown(value[..., 0, weighted.argmax()])
        cause = f"rounding to double precision changes the likelihood, at values such as {example}"
        raise InputError(f"{cause}; {advice}", key)


def _check_readings(experiment: Experiment, outer: Outer) -> None:
    scope = experiment.scope(outer.draws, outer.given)
    for name in experiment.model.observations:
        law, value = scope.distribution(name), outer.given[name]
        neighbours = _neighbours(value)
        if law.is_discrete:
            neighbours = [np.where(np.spacing(value) > 1, each, value) for each in neighbours]
        harm = _harm(law.log_prob, value, neighbours)
        advice = "take a large constant out of the reading, or write it on a log scale"
        _refuse_if(harm, outer, value, experiment.model.nodes[name].key, advice)


def _check_parameters(experiment: Experiment, outer: Outer) -> None:
    model, draws = experiment.model, outer.draws
    scope = experiment.scope(draws, run=False)
    for name in sorted(model.ancestors(experiment.simulated) & model.blocks.keys()):
        block, value = model.blocks[name], scope[name]
        if block.discrete:
            continue
        z = draws.z[block.rows].reshape(*block.noise_shape, *draws.shape)
        stuck = scope.law(name).from_normal(z + _NUDGE * (1 + np.abs(z))) == value
        if not stuck.any():
            continue

        def score(moved: Array, name: str = name) -> Array:
            pinned = dataclasses.replace(draws, pinned={name: (np.ones((), bool), moved)}, known={})
            at = experiment.scope(pinned, outer.given)
            return log_density((at.distribution(n), outer.given[n]) for n in experiment.simulated)

        harm = _harm(score, value, [np.where(stuck, n, value) for n in _neighbours(value)])
        if name in experiment.targets.pinned:  # its own density is scored
            harm = np.maximum(harm, total(stuck)[0] > 0)
        advice = "narrow this prior, or state it for the parameter's log, logit or offset"
        _refuse_if(harm, outer, value, model.nodes[name].key, advice)
