"""Fitting a proposal to each outcome's posterior, from that outcome alone.

Nothing here may see the draw that generated an outcome. A proposal that started from it would
always find that draw's mode, miss the others unnoticed, and give a narrow, wrong interval.
"""

from dataclasses import dataclass

import numpy as np

from boed.arrays import Array, log_sum_exp, shares
from boed.evidence.climbing import Climber, Peaks
from boed.evidence.effort import Effort
from boed.evidence.integrand import Integrand, Points
from boed.evidence.mixture import ANY_STATE, Mixture, as_points
from boed.evidence.starts import best_starts
from boed.evidence.targets import Given


@dataclass(frozen=True, eq=False)
class Weighted:
    """Importance draws with the outer axis first, as a mixture has it."""

    u: Array
    state: Array
    log_weight: Array
    log_parts: Array
    log_likelihood: Array


class Fitter:
    def __init__(
        self,
        integrand: Integrand,
        given: Given,
        n_outer: int,
        effort: Effort,
        generator: np.random.Generator,
    ) -> None:
        self.integrand, self.given, self.n_outer = integrand, given, n_outer
        self.effort, self.generator = effort, generator
        self.last_trial: Weighted | None = None
        self.climber, self.meter = Climber(integrand, given), integrand.experiment.meter
        self.centre, self.root = integrand.reference(given)

    def fit(self) -> Mixture:
        mixture = self._modes()
        rounds = self.effort.rounds
        for turn in range(rounds):
            trial = self.weigh(self.defended(mixture), self.effort.trial_draws)
            self.last_trial = trial
            fitted_parts = trial.log_parts[:, :-1]
            self.meter.add(
                fitted_parts.size * (15 + 4 * self.integrand.dimension) + 3e3 * mixture.state.size
            )
            mixture = mixture.refitted(trial.u, trial.log_weight, fitted_parts)
            if turn < rounds - 1:
                mixture = self._patched(mixture, trial)
        return self.defended(mixture)

    def defended(self, mixture: Mixture) -> Mixture:
        """With a share for the belief itself, which keeps every weight bounded."""
        share, dimension = 0.02, self.integrand.dimension
        precision = np.linalg.inv(self.root @ self.root.T)
        belief = Mixture(
            np.broadcast_to(self.centre.T[:, None], (self.n_outer, 1, dimension)),
            np.broadcast_to(
                np.linalg.cholesky(precision).T, (self.n_outer, 1, dimension, dimension)
            ),
            np.full((self.n_outer, 1), np.log(share)),
            np.full((self.n_outer, 1), ANY_STATE),
        )
        return mixture.normalised(1 - share).joined(belief)

    def draw(self, mixture: Mixture, count: int, own: Points | None = None) -> tuple[Array, Array]:
        """Fresh draws and their states, with `own` put before them."""
        freedom, n_states = self.effort.freedom, self.integrand.n_states
        u, state = mixture.sample(count, freedom, n_states, self.generator)
        if own:
            u = np.concatenate([own.u.transpose(2, 0, 1), u], axis=2)
            state = np.concatenate([own.state.T, state], axis=1)
        return u, state

    def weigh(self, mixture: Mixture, count: int, own: Points | None = None) -> Weighted:
        return self.weighed(mixture, *self.draw(mixture, count, own))

    def weighed(self, mixture: Mixture, u: Array, state: Array) -> Weighted:
        parts = mixture.log_parts(u, state, self.effort.freedom, self.integrand.n_states)
        self.meter.add(parts.size * (6 + 1.5 * u.shape[1]) + 20 * u.size + 60 * state.size + 3e5)
        log_target, log_likelihood = self.integrand.log_weights(as_points(u, state), self.given)
        return Weighted(
            u, state, log_target.T - log_sum_exp(parts, axis=1), parts, log_likelihood.T
        )

    def favour(self, mixture: Mixture, u: Array) -> Array | float:
        """At these draws, a defended mixture's log density of the targets over the belief's."""
        if not (watched := self.integrand.watched):
            return 0.0
        parts = mixture.margin(watched).log_parts(u[:, watched], None, self.effort.freedom, 1)
        self.meter.add(parts.size * (12 + 1.5 * len(watched)) + 3e3 * mixture.state.size)
        return log_sum_exp(parts, axis=1) - parts[:, -1]

    def _climbed(
        self,
        start: Array,
        state: Array,
        steps: int,
        anchor: Array | None = None,
        pull: Array | None = None,
    ) -> tuple[Mixture, Array]:
        """Components at the ends of climbs from `(n_outer, k, dimension)` starts, with heights."""
        count, each, dimension = start.shape
        flat = [
            None if a is None else a.reshape(count * each, *a.shape[2:]) for a in (anchor, pull)
        ]
        outcome = np.repeat(np.arange(count), each)
        peaks: Peaks = self.climber.climb(
            start.reshape(-1, dimension), state.ravel(), outcome, steps, *flat
        )
        heights = np.nan_to_num(peaks.height, nan=-np.inf, neginf=-np.inf).reshape(count, each)
        precision = peaks.precision.reshape(count, each, dimension, dimension)
        return Mixture.of(peaks.centre.reshape(start.shape), precision, heights, state), heights

    def _modes(self) -> Mixture:
        """A component at each distinct end of the climbs, the heaviest first."""
        start, state = best_starts(self.integrand, self.given, self.n_outer, self.effort)
        anchor = pull = None
        if self.effort.level > 1 and self.integrand.dimension > 1:
            anchored = np.arange(start.shape[1]) % 4 == 3
            anchor = start * anchored[:, None]
            pull = np.broadcast_to(np.where(anchored, 4.0, 1.0), state.shape)
        mixture, heights = self._climbed(start, state, self.effort.steps, anchor, pull)
        log_mass = heights - mixture.log_sharpness
        if start.shape[1] == 1:
            return mixture.shared(np.ones_like(log_mass))
        order = np.argsort(-heights, axis=1)
        mixture, log_mass = mixture.components(order), np.take_along_axis(log_mass, order, 1)
        distances = mixture.distances(mixture.centre.swapaxes(1, 2))
        distances[mixture.state[:, :, None] != mixture.state[:, None]] = np.inf
        self.meter.add(distances.size * (10 + 2 * self.integrand.dimension))
        near = np.maximum(distances, distances.swapaxes(1, 2)) < 1
        repeated = np.asarray(np.triu(near, 1).any(axis=1))
        # Overlapping components share the mass that they both claim.
        crowding = (np.exp(-distances / 2) * ~repeated[:, :, None]).sum(axis=1)
        log_mass = np.where(repeated, -np.inf, log_mass - np.log(np.maximum(crowding, 1)))
        weights = shares(log_mass, axis=1)
        weights = 0.9 * weights + 0.1 * shares(0.3 * log_mass, axis=1)  # the masses are rough
        return mixture.shared(weights).normalised().heaviest(self.effort.components)

    def _patched(self, mixture: Mixture, trial: Weighted) -> Mixture:
        """Add components at the heaviest draws, which lie where the mixture is too thin."""
        count = self.effort.patches
        rows = np.arange(self.n_outer)[:, None]
        heaviest = np.argpartition(-trial.log_weight, count, axis=1)[:, :count]
        start, state = trial.u[rows, :, heaviest], trial.state[rows, heaviest]
        extra, _ = self._climbed(start, state, 2, start, np.full(state.shape, 4.0))
        weights = shares(trial.log_weight, axis=1)[rows, heaviest]
        extra = extra.shared(np.sqrt(weights / count) / 2)
        return mixture.normalised().heaviest(self.effort.components).joined(extra)
