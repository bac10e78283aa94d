"""Evidence for a hierarchical model, by importance sampling within importance sampling.

Given the shared coordinates, each group has its own small integral. The product of their estimates
is an unbiased weight for the shared draw, so the usual bounds hold. The shared proposal is fitted
to Laplace's approximation of that product, and like every fit it sees the outcome alone.
"""

import numpy as np

from boed.arrays import Array, log_sum_exp, product, shares, spans
from boed.evidence.bounds import Bounds
from boed.evidence.climbing import Climber, Peaks
from boed.evidence.effort import Effort
from boed.evidence.experiment import Outer, chosen
from boed.evidence.integrand import Integrand, Points
from boed.evidence.ladder import Evidence, Rung
from boed.evidence.mixture import Mixture, as_points
from boed.evidence.plates import Plates
from boed.evidence.proposals import Fitter, Weighted
from boed.evidence.regression import regressed
from boed.evidence.rivals import resampled
from boed.evidence.shared import MIXTURE_LEVEL, OUTCOME, Shared
from boed.evidence.targets import Given
from boed.sampling import Seed

_OUTCOMES_AT_ONCE = 128
_FIRST_PRECISION = 50.0  # the most that secants are trusted with
_SETTLED = 1.5  # sds by which a fit may still be moving
_MOST_ROUNDS = 10
_FIRST_DRAWS, _TRIAL_DRAWS = 80, 160
_SCREENED = 4  # draws weighed roughly, for each that is weighed exactly
_LEAST_CHANCE = 0.01  # of being weighed exactly
_SECOND_SHARE, _LAST_SHARE = 0.25, 5e-4  # in the blend of tries
_LEAST_RESCUE = 0.012  # chance of a second try
_SIDES = np.array([[1], [-1]])  # of the lower and the upper end


class _SharedEffort(Effort):
    @property
    def draws(self) -> int:
        """That are weighed exactly; fewer again once the groups' proposals are dear mixtures."""
        return _FIRST_DRAWS * 3 ** (self.level - 3 * (self.level >= MIXTURE_LEVEL))

    @property
    def freedom(self) -> float:
        return 6.0  # a spread's posterior is skewed, and the others' widths change with it


def shared_evidence(
    integrand: Integrand, plates: Plates, outer: Outer, level: int, seed: Seed
) -> Evidence:
    """Every outcome at this level, blended with a second try that rescues a failed fit.

    A fixed blend of unbiased estimates is unbiased, and so is one of their reciprocals, so both
    bounds hold. Where the first try went well the second changes little. It is then made only
    now and then, and the change divided by its chance.
    """
    hierarchy = _Hierarchy(integrand, plates, outer, generator := seed.generator())
    first = hierarchy.attempt(np.arange(outer.draws.shape[1]), level, afresh=True)
    ends = np.array([first.lower, first.upper])
    chance = np.fmin(_LEAST_RESCUE + np.abs(first.upper - first.lower) / 2, 1)
    if (again := np.flatnonzero(generator.random(len(chance)) < chance)).size:
        blended = _blended(ends[:, again], hierarchy.attempt(again, level + 1), _SECOND_SHARE)
        ends[:, again] = blended / chance[again] + product(1 - 1 / chance[again], ends[:, again])
    # A last try has so small a share that leaving it out, which only widens the bounds, is cheap.
    hopeless = np.flatnonzero((chance == 1) & ~(ends[1] - ends[0] < -np.log(_LAST_SHARE)))
    ends[:, np.setdiff1d(np.arange(len(chance)), hopeless)] += _SIDES * np.log1p(-_LAST_SHARE)
    if hopeless.size:
        last = hierarchy.attempt(hopeless, max(level + 1, MIXTURE_LEVEL), afresh=True, starts=32)
        ends[:, hopeless] = _blended(ends[:, hopeless], last, _LAST_SHARE)
    return Evidence(Bounds(*ends), first.mean_log_likelihood, first.luck, first.effective_size)


def posterior_points(
    integrand: Integrand, plates: Plates, outer: Outer, count: int, seed: Seed
) -> Points:
    """Approximate draws from each outcome's posterior, by Laplace's method for the groups."""
    return _Hierarchy(integrand, plates, outer, seed.generator()).posterior(count)


def _blended(ends: Array, other: Rung, share: float) -> Array:
    """The mean of the two lower estimates, and the harmonic mean of the upper ones, in logs."""
    theirs = np.array([other.lower, other.upper])
    return _SIDES * np.logaddexp(np.log1p(-share) + _SIDES * ends, np.log(share) + _SIDES * theirs)


class _Hierarchy:
    """Keeps a Gaussian fit for each state of each outcome, which a second try goes on from."""

    def __init__(
        self, integrand: Integrand, plates: Plates, outer: Outer, generator: np.random.Generator
    ) -> None:
        self.generator, n_outer = generator, outer.draws.shape[1]
        self.own = integrand.own_points(outer, generator)
        self.shared = shared = Shared(integrand, plates, n_outer, generator)
        self.outcome, self.state = np.divmod(np.arange(n_outer * shared.n_states), shared.n_states)
        self.given: dict[str, Array] = {**outer.given, OUTCOME: np.arange(n_outer)[None]}
        count, dimension = len(self.outcome), shared.dimension
        self.fit = Peaks(
            np.zeros((count, dimension)), np.tile(np.eye(dimension), (count, 1, 1)), np.zeros(count)
        )

    def attempt(self, outcomes: Array, level: int, afresh: bool = False, starts: int = 0) -> Rung:
        rungs = []
        for part in spans(len(outcomes), _OUTCOMES_AT_ONCE // 2**level):
            places = outcomes[part, None] * self.shared.n_states + np.arange(self.shared.n_states)
            if afresh:
                self._start(places.ravel())
            self._settle(places.ravel(), starts or 4 + 8 * level)
            rungs.append(self._rung(outcomes[part], places, level))
        return Rung(*np.concatenate(rungs, axis=1))

    def _rung(self, outcomes: Array, places: Array, level: int) -> Rung:
        shared, effort = self.shared, _SharedEffort(level, self.shared.dimension)
        fitter = Fitter(shared, chosen(self.given, outcomes), len(outcomes), effort, self.generator)
        mixture, log_evidence = self._proposal(fitter, places)
        own = self.own.columns(outcomes)
        rough = fitter.weigh(
            mixture, _SCREENED * effort.draws, Points(own.u[shared.plates.shared], own.state)
        )
        exact = self._reweighed(rough, log_evidence, fitter.given, own.u, level)
        return Rung.of(*exact, fitter.favour(mixture, rough.u))

    def posterior(self, count: int) -> Points:
        shared, effort = self.shared, _SharedEffort(1, self.shared.dimension)
        places = np.arange(len(self.outcome)).reshape(-1, shared.n_states)
        self._start(places.ravel())
        self._settle(places.ravel(), 4)
        fitter = Fitter(shared, self.given, len(places), effort, self.generator)
        draws = fitter.weigh(self._proposal(fitter, places)[0], count)
        picks = resampled(shares(draws.log_weight.T), count, self.generator)
        every, outcomes = as_points(draws.u, draws.state), np.arange(len(places))
        return shared.completed(
            Points(every.u[:, picks, outcomes], every.state[picks, outcomes]), self.given
        )

    def _proposal(self, fitter: Fitter, places: Array) -> tuple[Mixture, Array]:
        """The fits, refitted to weighted draws, with wider copies; and a guess at the evidence."""
        fit, level = self.fit.some(places.ravel()), fitter.effort.level
        mixture = Mixture.at(fit, self.state[places]).normalised()
        guard = Mixture.guard(fit, self.state[places])
        for _ in range(1 + level):
            trial = fitter.weigh(fitter.defended(mixture.joined(guard)), _TRIAL_DRAWS * (1 + level))
            parts = trial.log_parts[:, : places.shape[1]]
            mixture = mixture.refitted(trial.u, trial.log_weight, parts)
        log_evidence = log_sum_exp(trial.log_weight, axis=1) - np.log(trial.log_weight.shape[1])
        return fitter.defended(mixture.joined(guard)), log_evidence

    def _settle(self, places: Array, starts: int) -> None:
        """Improve these fits until they stop moving, trying further starts for the groups once."""
        for turn in range(_MOST_ROUNDS):
            given = self._reanchored(places, starts * (not turn))
            before = self.fit.some(places)
            after = regressed(self.shared, given, before, self.state[places], self.generator)
            self.fit.put(places, after)
            shift = after.centre - before.centre
            travelled = np.einsum("ni,nij,nj->n", shift, after.precision, shift)
            if turn and not (places := places[travelled > _SETTLED**2]).size:
                return

    def _start(self, places: Array) -> None:
        """Secants cross the long way from the prior in fewer draws than regression."""
        self.fit.centre[places] = 0
        self.shared.anchors.forget(places)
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
        self, rough: Weighted, log_evidence: Array, given: Given, own: Array, level: int
    ) -> tuple[Array, Array]:
        """Unbiased log weights in place of the rough ones, and log-likelihoods.

        Only some draws are weighed again, the heavy ones more often, and each is divided by its
        chance (rejection control: Liu, Chen and Wong 1998). The generating draw always is.
        """
        chance = np.exp(rough.log_weight - log_evidence[:, None]) / _SCREENED
        chance = np.fmax(np.fmin(chance, 1), _LEAST_CHANCE)
        log_weight, log_likelihood = np.full(chance.shape, -np.inf), np.zeros(chance.shape)

        def weigh(outcome: Array, draw: Array, generating: Array | None = None) -> None:
            points = Points(rough.u[outcome, :, draw].T[:, None], rough.state[None, outcome, draw])
            log_weight[outcome, draw], log_likelihood[outcome, draw] = self.shared.sampled(
                points, chosen(given, outcome), level, generating
            )

        weigh(np.arange(len(chance)), np.zeros(len(chance), int), own)
        outcomes, draws = np.nonzero((self.generator.random(chance.shape) < chance)[:, 1:])
        for part in spans(len(outcomes), self.shared.batch // (8 if level >= MIXTURE_LEVEL else 1)):
            weigh(outcomes[part], draws[part] + 1)
        return log_weight - log_sum_exp(rough.log_parts, axis=1) - np.log(chance), log_likelihood
