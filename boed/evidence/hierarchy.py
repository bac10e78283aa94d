"""Evidence for a hierarchical model, by importance sampling within importance sampling.

Given the shared coordinates, each group has its own small integral. The product of their estimates
is an unbiased weight for the shared draw, so the usual bounds hold. The shared proposal is fitted
to Laplace's approximation of that product, and like every fit it sees the outcome alone.
"""

import dataclasses

import numpy as np

from boed.arrays import Array, log_sum_exp, spans
from boed.evidence.climbing import Climber, Peaks
from boed.evidence.experiment import Outer, chosen
from boed.evidence.integrand import Integrand, Points
from boed.evidence.ladder import Evidence, Rung, climb_ladder
from boed.evidence.mixture import Mixture
from boed.evidence.plates import Plates
from boed.evidence.proposals import FIRST_DRAWS, Effort, Fitter, Weighted
from boed.evidence.regression import regressed
from boed.evidence.shared import MIXTURE_LEVEL, OUTCOME, Shared
from boed.evidence.targets import Given
from boed.sampling import Seed

_OUTCOMES_AT_ONCE = 128
_FIRST_PRECISION = 50.0  # the most that secants are trusted with
_SETTLED = 1.5  # sds by which a fit may still be moving
_MOST_ROUNDS = 10
_TRIAL_DRAWS = 128
_GUARD, _WIDER = 0.12, 0.15  # a wider copy of each fit: its share, and of the information
_SCREENED = 5  # draws weighed roughly, for each that is weighed exactly
_LEAST_CHANCE = 0.01


class _SharedEffort(Effort):
    @property
    def draws(self) -> int:
        """A proposal with several modes for each group is so dear that the count starts again."""
        return FIRST_DRAWS * 3 ** (self.level - 2 * (self.level >= MIXTURE_LEVEL))

    @property
    def freedom(self) -> float:
        return 6.0  # a spread's posterior is skewed, and the others' widths change with it


def shared_evidence(
    integrand: Integrand, plates: Plates, outer: Outer, top_level: int, seed: Seed
) -> Evidence:
    hierarchy = _Hierarchy(integrand, plates, outer, seed.generator())

    def attempt(level: int, active: Array) -> Rung:
        parts = spans(len(active), _OUTCOMES_AT_ONCE // 2**level)
        return Rung(*np.concatenate([hierarchy.rung(level, active[p]) for p in parts], axis=1))

    return climb_ladder(attempt, outer.log_weight, top_level, hierarchy.generator)


class _Hierarchy:
    """Keeps a Gaussian fit for each state of each outcome, which later rungs go on from."""

    def __init__(
        self, integrand: Integrand, plates: Plates, outer: Outer, generator: np.random.Generator
    ) -> None:
        self.outer, self.generator, n_outer = outer, generator, outer.draws.shape[1]
        self.shared = shared = Shared(integrand, plates, n_outer, generator)
        self.outcome, self.state = np.divmod(np.arange(n_outer * shared.n_states), shared.n_states)
        self.given: dict[str, Array] = {**outer.given, OUTCOME: np.arange(n_outer)[None]}
        count, dimension = len(self.outcome), shared.dimension
        self.fit = Peaks(
            np.zeros((count, dimension)), np.tile(np.eye(dimension), (count, 1, 1)), np.zeros(count)
        )

    def rung(self, level: int, outcomes: Array) -> Rung:
        shared = self.shared
        places = outcomes[:, None] * shared.n_states + np.arange(shared.n_states)
        self._settle(places.ravel(), level)
        effort = _SharedEffort(level, shared.dimension)
        fitter = Fitter(shared, chosen(self.given, outcomes), len(outcomes), effort, self.generator)
        fit = self.fit.some(places.ravel())
        mixture = Mixture.at(fit, self.state[places]).normalised()
        wider = dataclasses.replace(
            fit, precision=_WIDER * fit.precision + (1 - _WIDER) * np.eye(shared.dimension)
        )
        guard = Mixture.at(wider, self.state[places]).normalised(_GUARD)
        for _ in range(max(level, 1)):
            trial = fitter.weigh(fitter.defended(mixture.joined(guard)), _TRIAL_DRAWS * (1 + level))
            parts = trial.log_parts[:, : shared.n_states]
            mixture = mixture.refitted(trial.u, trial.log_weight, parts)
        mixture, own = fitter.defended(mixture.joined(guard)), self.outer.draws.columns(outcomes)
        rough = fitter.weigh(
            mixture, _SCREENED * effort.draws, Points(own.z[shared.free], own.state)
        )
        typical = log_sum_exp(trial.log_weight, axis=1) - np.log(trial.log_weight.shape[1])
        exact = self._reweighed(rough, typical, fitter.given, own.z[shared.exact.free], level)
        return Rung.of(*exact, fitter.favour(mixture, rough.u))

    def _settle(self, places: Array, level: int) -> None:
        """Improve these fits until they stop moving."""
        if not level:
            self._start(places)
        for turn in range(_MOST_ROUNDS):
            given = self._reanchored(places, 4 * max(level, 1) * (not turn))
            before = self.fit.some(places)
            after = regressed(self.shared, given, before, self.state[places], self.generator)
            self.fit.put(places, after)
            shift = after.centre - before.centre
            travelled = np.einsum("ni,nij,nj->n", shift, after.precision, shift)
            if (turn or level) and not (places := places[travelled > _SETTLED**2]).size:
                return

    def _start(self, places: Array) -> None:
        """Secants cross the long way from the prior in fewer draws than regression."""
        given = self._reanchored(places, 0)
        peaks = Climber(self.shared, given).climb(
            self.fit.centre[places], self.state[places], np.arange(len(places)), 4
        )
        self.fit.put(places, peaks.within(1, _FIRST_PRECISION))

    def _reanchored(self, places: Array, starts: int) -> Given:
        """What is given for these fits, once the groups are anchored at their centres."""
        outcomes = self.outcome[places]
        here = Points(self.fit.centre[places].T[:, None], self.state[None, places])
        found = self.shared.reanchor(here, chosen(self.given, outcomes), starts)
        for name, value in found.items():
            if name not in self.given:
                self.given[name] = np.zeros((*value.shape[:-1], len(self.outcome)), value.dtype)
            self.given[name][..., outcomes] = value
        return chosen(self.given, outcomes)

    def _reweighed(
        self, rough: Weighted, typical: Array, given: Given, own: Array, level: int
    ) -> tuple[Array, Array]:
        """Unbiased log weights in place of the rough ones, and log-likelihoods.

        Only some draws are weighed again, the heavy ones more often, and each is divided by its
        chance (rejection control: Liu, Chen and Wong 1998). The generating draw always is.
        """
        chance = np.exp(rough.log_weight - typical[:, None]) / _SCREENED
        chance = np.fmax(np.fmin(chance, 1), _LEAST_CHANCE)
        log_weight, log_likelihood = np.full(chance.shape, -np.inf), np.zeros(chance.shape)
        outcome, draw = np.nonzero(self.generator.random(chance.shape)[:, 1:] < chance[:, 1:])
        batches = [(np.arange(len(chance)), np.zeros(len(chance), int), own)]
        batches += [
            (outcome[part], draw[part] + 1, None)
            for part in spans(
                len(outcome), self.shared.batch // (8 if level >= MIXTURE_LEVEL else 1)
            )
        ]
        for outcome, draw, generating in batches:
            points = Points(rough.u[outcome, :, draw].T[:, None], rough.state[None, outcome, draw])
            log_weight[outcome, draw], log_likelihood[outcome, draw] = self.shared.sampled(
                points, chosen(given, outcome), level, generating
            )
        return log_weight - log_sum_exp(rough.log_parts, axis=1) - np.log(chance), log_likelihood
