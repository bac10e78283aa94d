"""Effort that rises only for the outcomes that need it.

Every outcome gets a cheap estimate. Each is then promoted to a dearer one with a chance that grows
with the trouble it showed, and the change that this makes is divided by that chance. The sum is
unbiased for the bounds that the top rung would give, at a small part of its cost.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boed.arrays import Array, log_sum_exp, product, shares
from boed.evidence.bounds import Bounds
from boed.sampling import Seed

_COST_RATIO = 8.0  # of one rung to the one below
_TYPICAL_VARIANCE = 0.25  # of a term on the first rung, which promotion should not much add to


@dataclass(frozen=True, eq=False)
class Evidence:
    """`mean_log_likelihood` is the outcome's, under its posterior.

    `luck` averages zero, and is high where the generating targets lie in the thick of their
    posterior. Taking it from a term of the EIG changes only the noise.
    """

    bounds: Bounds
    mean_log_likelihood: Array
    luck: Array
    effective_size: Array


class Rung(NamedTuple):
    """What one level of effort gave, for each outcome that reached it."""

    lower: Array
    upper: Array
    mean_log_likelihood: Array
    luck: Array
    effective_size: Array
    draws: Array

    @classmethod
    def of(cls, log_weight: Array, log_likelihood: Array, favour: Array | float = 0.0) -> "Rung":
        """From `(n_outer, draws)` arrays whose first draw is the generating one.

        `favour` is a guess at the targets' log posterior over their prior, for the luck.
        """
        with_own, fresh = log_weight[:, :-1], log_weight[:, 1:]
        count, chances = fresh.shape[1], shares(with_own, axis=1)
        lower, upper = (log_sum_exp(side, axis=1) - np.log(count) for side in (fresh, with_own))
        mean = product(chances, log_likelihood[:, :count]).sum(axis=1)
        favour = np.broadcast_to(favour, log_weight.shape)
        luck = product(chances, favour[:, :1] - favour[:, :-1]).sum(axis=1)
        size = np.where(lower > -np.inf, 1 / np.square(shares(fresh, axis=1)).sum(axis=1), 1)
        return cls(lower, upper, mean, luck, size, np.full(len(size), count))


def climb_ladder(
    attempt: Callable[[int, Array], Rung], log_weight: Array, top_level: int, seed: Seed
) -> Evidence:
    """`attempt` takes a level and the positions of some outcomes, whose outer weights are given.

    Each of the seed's copies is promoted by its own outcomes alone, so replicates stay independent.
    """
    n_outer, copies = len(log_weight), len(seed.copies)
    generator, each = seed.spawn("promotion").generator(), n_outer // copies
    importance = np.maximum(shares(log_weight.reshape(copies, each), axis=1).ravel() * each, 0.3)
    ends, effective = np.zeros((2, n_outer)), np.ones(n_outer)
    mean_log_likelihood, luck = np.zeros((2, n_outer))
    active, factor, everyone = np.arange(n_outer), np.ones(n_outer), np.ones(copies, bool)
    for level in range(top_level + 1):
        rung, copy = attempt(level, active), active // each
        # Any rung that all of a copy's outcomes reach will do, and the highest is the steadiest.
        common = everyone[copy]
        mean_log_likelihood[active[common]] = rung.mean_log_likelihood[common]
        luck[active[common]], effective[active] = rung.luck[common], rung.effective_size
        chance = np.zeros(len(active))
        if level < top_level:
            chance = _chances(rung, level, factor, importance[active], copy)
        everyone &= np.bincount(copy, chance, copies) > 0.6 * each
        chance[everyone[copy]] = 1
        promoted = generator.random(len(active)) < chance
        following = np.where(promoted, factor / np.maximum(chance, 1e-300), 0)
        ends[:, active] += product(factor - following, np.array([rung.lower, rung.upper]))
        active, factor = active[promoted], following[promoted]
        if not active.size:
            break
    return Evidence(Bounds(*ends), mean_log_likelihood, luck, effective)


def _chances(rung: Rung, level: int, factor: Array, importance: Array, copy: Array) -> Array:
    """Of promotion; `factor` is how many outcomes each of these stands for."""
    gap = np.nan_to_num(np.abs(rung.upper - rung.lower), nan=np.inf)
    trouble = np.maximum(gap, 1 / rung.effective_size - 1 / rung.draws)
    # An outcome may have the same fault as its neighbours without showing it.
    shown, stood_for = (np.bincount(copy, factor * x)[copy] for x in (np.minimum(trouble, 3), 1))
    unseen = shown / stood_for + 0.1 / rung.draws
    variance = trouble + trouble**2 + unseen + unseen**2
    chance = factor * np.sqrt(variance / _TYPICAL_VARIANCE / _COST_RATIO ** (level + 1))
    return np.where(gap > 1, 1, np.minimum(chance * importance, 1))
