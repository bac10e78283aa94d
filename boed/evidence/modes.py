"""Searching the whole prior for the modes of the posterior given the data."""

import numpy as np

from boed import sampling
from boed.arrays import Array, log_sum_exp
from boed.evidence.belief import log_standard_normal
from boed.evidence.climbing import Climber, Peaks
from boed.evidence.integrand import Integrand, Points
from boed.sampling import Seed

_FIRST_STARTS, _FEW_STARTS = 64, 8  # few for a slow model, or above _FEW_DIMENSIONS
_FEW_DIMENSIONS = 12
_FIRST_SWEEP = 4e6  # work spent on the points from which the first starts are picked
_THOROUGH_SWEEP = 2e8  # the same, before rugged ground is taken to hide no more
_MOST_SWEPT = 2**20
_MOST_WORK = 1e10
_MOST_ROUNDS, _SLOW_ROUNDS = 7, 3
_OFFERED = 16  # resampled points for each start
_OWN = 1.0  # sds, past a typical draw's distance, within which a point belongs to a peak
_STEPS = 30
# In a few dimensions a ridge can be tiled: by climbs that are held near their starts, and so slide
# onto it but not along it.
TILED_DIMENSIONS = 4
_ANCHORED = 100.0  # the precision that holds them
_LENGTHS = 0.5 ** np.arange(8)  # tried for each axis of a peak, in its sds
_MOST_FALL = 1.0  # nats, at one sd; a Gaussian falls by half
_SAME = 2.0  # sds within which two climbs have ended on one peak
_LIGHT = 12.0  # nats under the total mass, at which a peak does not count
_MOST_MODES = 1000  # each is a component that every later draw is scored under


class ModeFinder:
    """Each round climbs from twice as many starts, picked from four times as many prior points."""

    def __init__(self, integrand: Integrand) -> None:
        self.integrand, experiment, dimension = integrand, integrand.experiment, integrand.dimension
        self.slow = experiment.setup.slow
        self.tiles = 1 < dimension <= TILED_DIMENSIONS and not self.slow
        self.cost = experiment.data_cost + experiment.call_cost + 20 * dimension + 50
        self.starts = _FEW_STARTS if self.slow or dimension > _FEW_DIMENSIONS else _FIRST_STARTS
        self.sweep = 2 ** int(np.log2(max(_FIRST_SWEEP / self.cost, _OFFERED * self.starts)))
        empty = np.zeros((0, dimension, dimension))
        self.peaks, self.states = Peaks(empty[:, 0], empty, np.zeros(0)), np.zeros(0, int)
        self.rounds, self.rugged, self.found_the_top_again = 0, False, False

    @property
    def affords_more(self) -> bool:
        if self.slow:
            return self.rounds < _SLOW_ROUNDS
        climbs = self.starts * _STEPS * (self.integrand.dimension + 3)
        cheap = (self.sweep + climbs) * self.cost < _MOST_WORK
        return self.rounds < 2 or (cheap and self.rounds < _MOST_ROUNDS and not self._crowded)

    @property
    def thorough(self) -> bool:
        """Whether more rounds are unlikely to find a higher peak."""
        swept = self.sweep * self.cost >= _THOROUGH_SWEEP or self.sweep == _MOST_SWEPT
        return not self._crowded and (not self.rugged or (swept and self.found_the_top_again))

    @property
    def _counted(self) -> Array:
        masses = self.peaks.log_mass
        order = np.argsort(-masses, kind="stable")
        return order[masses[order] > log_sum_exp(masses) - _LIGHT] if len(masses) else order

    @property
    def _crowded(self) -> bool:
        return len(self._counted) > _MOST_MODES

    @property
    def heavy(self) -> Array:
        """Positions of the peaks that hold the mass, the heaviest first."""
        return self._counted[:_MOST_MODES]

    def search(self) -> bool:
        """One more round; says whether it found a heavy peak that is new."""
        if self.rounds:
            self.starts, self.sweep = 2 * self.starts, min(4 * self.sweep, _MOST_SWEPT)
        self.rounds += 1
        start, state = self._starts(Seed(0).spawn("modes", self.rounds))
        peaks, found = self._climbed(start, state)
        self.rugged = len(found) > self.starts / 4 + self.integrand.n_states
        known, best = len(self.states), self.peaks.height.max(initial=-np.inf)
        reached = peaks.height.max(initial=-np.inf)
        self.found_the_top_again = abs(reached - best) < 2 + self.integrand.dimension / 2
        self._add(peaks, found)
        if self.tiles:
            self._add(*self._climbed(start, state, start, np.full(len(state), _ANCHORED)))
        return bool((self.heavy >= known).any())

    def _climbed(self, start: Array, state: Array, *anchoring: Array) -> tuple[Peaks, Array]:
        """The distinct ends of these climbs, the highest first, and their states."""
        climber = Climber(self.integrand, {})
        peaks = climber.climb(start, state, np.zeros(len(state), int), _STEPS, *anchoring)
        if anchoring:
            peaks.precision[:] -= (_ANCHORED - 1) * np.eye(start.shape[1])
        order = np.argsort(-peaks.height, kind="stable")[: np.isfinite(peaks.height).sum()]
        peaks, state = peaks.some(order), state[order]
        if len(state) and self.tiles:
            peaks = self._shortened(peaks, state)
        distinct = _distinct(peaks, state, 0)
        return peaks.some(distinct), state[distinct]

    def _shortened(self, peaks: Peaks, state: Array) -> Peaks:
        """With each axis halved until it no longer leaves the high ground, as on a curved ridge."""
        values, vectors = np.linalg.eigh(peaks.precision)
        values = np.maximum(values, 1)
        axes = (vectors / np.sqrt(values)[:, None]).T  # (axes, dimension, peaks)
        steps = np.multiply.outer(np.multiply.outer([1, -1], _LENGTHS), axes)
        u = (peaks.centre.T + steps).reshape(-1, *peaks.centre.T.shape).swapaxes(0, 1)
        heights = self.integrand.heights(Points(u, state[None]), {}, len(state))
        falls = peaks.height + np.square(u).sum(axis=0) / 2 - heights
        stays = falls.reshape(2, len(_LENGTHS), *values.T.shape).mean(axis=0) < _MOST_FALL
        stays[-1] = True
        values /= np.square(_LENGTHS[stays.argmax(axis=0)].T)
        precision = vectors * values[:, None] @ vectors.swapaxes(1, 2)
        return Peaks(peaks.centre, precision, peaks.height)

    def _add(self, peaks: Peaks, states: Array) -> None:
        both = zip(vars(self.peaks).values(), vars(peaks).values(), strict=True)
        every, states = Peaks(*map(np.concatenate, both)), np.concatenate([self.states, states])
        kept = _distinct(every, states, len(self.states))
        self.peaks, self.states = every.some(kept), states[kept]

    def _starts(self, seed: Seed) -> tuple[Array, Array]:
        """Points resampled from a sweep by their posterior weight, but far from known peaks.

        Picking by height would favour the prior's centre, where peaks are tall and narrow.
        """
        integrand, dimension, generator = self.integrand, self.integrand.dimension, seed.generator()
        white = sampling.normals(seed, dimension, self.sweep)
        u, state = (
            white * (1 + 0.5 / dimension),
            generator.integers(integrand.n_states, size=self.sweep),
        )
        u += integrand.reference({})[0]
        heights = integrand.heights(Points(u[..., None], state[:, None]), {}, 1)[:, 0]
        heights += log_standard_normal(u) - log_standard_normal(white)
        runs = (heights + generator.gumbel(size=self.sweep)).reshape(_OFFERED * self.starts, -1)
        offered = runs.argmax(axis=1) + runs.shape[1] * np.arange(len(runs))
        explained = np.zeros(len(offered), bool)
        for k in self.heavy:
            near = _distances(self.peaks, k, u[:, offered].T) < (_OWN + np.sqrt(dimension)) ** 2
            explained |= near & (state[offered] == self.states[k])
        best = offered[np.lexsort((-runs.max(axis=1), explained))[: self.starts]]
        # Some are any point, to reach low ground; some the best, to show that it is found again.
        best[3::4] = np.arange(self.starts // 4)
        best[-2] = heights.argmax()
        return u[:, best].T, state[best]


def _distances(peaks: Peaks, k: int, points: Array) -> Array:
    """Squared, in the sds of one peak."""
    offsets = points - peaks.centre[k]
    return (offsets @ peaks.precision[k] * offsets).sum(axis=1)


def _distinct(peaks: Peaks, states: Array, known: int) -> Array:
    """Positions of the peaks that repeat no earlier one. The first `known` are distinct."""
    kept = np.ones(len(states), bool)
    for k in range(len(states)):
        if kept[k] and (later := np.flatnonzero(kept[(first := max(k + 1, known)) :]) + first).size:
            near = _distances(peaks, k, peaks.centre[later]) < _SAME**2
            kept[later[near & (states[later] == states[k])]] = False
    return np.flatnonzero(kept)
