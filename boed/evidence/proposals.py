"""Fitting a proposal to each outcome's posterior, from that outcome alone.

Nothing here may see the draw that generated an outcome. A proposal that started from it would
always find that draw's mode, miss the others unnoticed, and give a narrow, wrong interval.
"""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from boed import sampling
from boed.arrays import Array, log_sum_exp, shares
from boed.evidence.belief import log_standard_normal
from boed.evidence.climbing import Climber, Peaks
from boed.evidence.draws import Draws
from boed.evidence.integrand import Integrand, Points
from boed.evidence.mixture import ANY_STATE, Mixture, as_points
from boed.evidence.pool import pool_tiles
from boed.evidence.targets import Given
from boed.sampling import Seed

FIRST_DRAWS = 32
GROWTH = 4


@dataclass(frozen=True)
class Effort:
    """One rung of the ladder. Each costs several times the one below."""

    level: int
    dimension: int

    @property
    def draws(self) -> int:
        return FIRST_DRAWS * GROWTH**self.level

    @property
    def starts(self) -> int:
        wanted = (1, 8, 32, 64, 128)[min(self.level, 4)]
        return wanted if self.dimension <= 12 else min(wanted, 2**self.level)

    @property
    def components(self) -> int:
        return (
            (4, 12, 40, 64, 96)[min(self.level, 4)] if self.dimension <= 12 else 4 + 2 * self.level
        )

    @property
    def rounds(self) -> int:
        """Of trial draws and refitting; all but the last also add components."""
        return (0, 2, 3, 3, 4)[min(self.level, 4)]

    @property
    def trial_draws(self) -> int:
        return min(max(self.draws // 4, 64), 1024)

    @property
    def patches(self) -> int:
        return (0, 4, 6, 8, 12)[min(self.level, 4)]

    @property
    def steps(self) -> int:
        return 15 + 10 * self.level

    def batch(self, n_states: int) -> int:
        """Outcomes to fit at once, within a fixed amount of memory."""
        components = self.components if self.level else 1 + min(n_states, 4)
        each = max(self.draws * components // 2, 4 * self.dimension * self.starts, self.starts**2)
        return 2**20 // (max(self.dimension, 1) * each)

    @property
    def freedom(self) -> float:
        """Heavy enough for a wrong fit, light enough not to waste a right one."""
        return 8.0 + 3 * self.dimension if self.level == 0 else 4.0 + 1.5 * self.dimension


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
            own = trial.log_parts[:, :-1]
            self.meter.add(
                own.size * (15 + 4 * self.integrand.dimension) + 3e3 * mixture.state.size
            )
            mixture = mixture.refitted(trial.u, trial.log_weight, own)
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
        start, state = self._starts()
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
        return mixture.shared(weights).heaviest(self.effort.components)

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

    def _starts(self) -> tuple[Array, Array]:
        """The best points of a pool, at most one from each of its cells, so that they differ."""
        integrand, effort = self.integrand, self.effort
        n_states, dimension = integrand.n_states, integrand.dimension
        cells = 1 if effort.starts == 1 else 2 * effort.starts
        size = min((256 if integrand.separable else 8) * GROWTH**effort.level, 2**16)
        size = max(size // 2 ** int(np.log2(n_states) / 2), cells)
        white = np.tile(_cells(dimension, size, cells), n_states)
        states = np.repeat(np.arange(n_states), size)
        u = self.centre[:, None] + (self.root @ white)[:, :, None]
        best = np.full((n_states * cells, self.n_outer), -np.inf)
        member = np.repeat(np.arange(0, len(states), size // cells)[:, None], self.n_outer, axis=1)

        def offer(members: Array, part: slice, scores: Array, shift: Array | float = 0) -> None:
            cell = members // (size // cells)
            edges = np.flatnonzero(np.diff(cell, prepend=-1, append=-1))
            for begin, end in itertools.pairwise(edges):
                winner = scores[begin:end].argmax(axis=0)
                score = scores[begin + winner, np.arange(len(winner))] + shift
                better = score > best[cell[begin], part]
                best[cell[begin], part][better] = score[better]
                member[cell[begin], part][better] = members[begin + winner[better]]

        if integrand.separable and not integrand.experiment.problem.data:
            draws, _ = integrand.place(Points(u, states[:, None]), self.given)
            log_weight = (
                log_standard_normal(u) + np.log(integrand.experiment.belief.chances)[states, None]
            )
            pool = Draws(draws.z, draws.state, log_weight)
            unshifted = np.full(self.n_outer, -np.inf)
            for tile, members, _ in pool_tiles(
                integrand.experiment, pool, self.given, unshifted, integrand.outcome, integrand.goal
            ):
                offer(members, tile.outcomes, tile.values, tile.shift)
        else:
            heights = integrand.heights(Points(u, states[:, None]), self.given, self.n_outer)
            offer(np.arange(len(states)), slice(None), heights + log_standard_normal(u))
        count = min(effort.starts * min(n_states, 4 if effort.level == 0 else 2), len(best))
        # Every state's best cell goes first, since a poor start may hide a good mode.
        by_state = best.reshape(n_states, cells, -1)
        first = (by_state == by_state.max(axis=1, keepdims=True)).reshape(best.shape) & (
            n_states <= count
        )
        order = np.lexsort((-best, ~(first & np.isfinite(best))), axis=0)[:count]
        winners = np.take_along_axis(member, order, axis=0)
        start = u[:, winners, np.arange(self.n_outer) if u.shape[2] > 1 else 0]
        return start.T, states[winners].T


@lru_cache(maxsize=64)
def _cells(dimension: int, size: int, cells: int) -> Array:
    """Fixed normal points, ordered so that each run of `size / cells` is a compact cell."""
    points = sampling.normals(Seed(0), dimension, size)
    for depth in range(int(np.log2(cells))):
        groups = points.reshape(dimension, 2**depth, -1)
        order = np.argsort(groups[depth % dimension], axis=1)
        points = np.take_along_axis(groups, order[None], axis=2).reshape(dimension, size)
    return points * (1 + 0.5 / dimension)
