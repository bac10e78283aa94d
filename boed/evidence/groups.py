"""Integrands over a model's groups: each group alone, and the shared coordinates above them.

Given the shared coordinates, every group has its own small integral, and one model run serves a
draw of all of them. The product of their estimates is an unbiased weight for the shared draw, so
the usual proposals and bounds apply at both levels.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from boed.arrays import Array, Shape, log_sum_exp, product, shares, spans
from boed.distributions.base import Distribution, Score
from boed.evidence.belief import log_standard_normal
from boed.evidence.climbing import Climber
from boed.evidence.experiment import chosen, log_density
from boed.evidence.integrand import Integrand, Points
from boed.evidence.plates import Plates
from boed.evidence.proposals import Effort, Fitter
from boed.evidence.targets import Given
from boed.model.readings import Factor
from boed.sampling import Seed

SLOT, GROUP = "(slot)", "(group)"
OWN = "(own)"  # in `given`, the generating draws; only the final weights may look at it


@dataclass(frozen=True, eq=False)
class _ByGroup(Distribution):
    """A factor of whole model runs, seen as one column for each group of each run."""

    base: Distribution
    value: Array
    shape_of_terms: Shape
    terms: Array
    run: Array

    def _gather(self, array: Array, vector: bool = False) -> Array:
        extra = array.shape[-3:-2] if vector and array.ndim > 2 else ()
        whole = np.broadcast_to(array, (*self.shape_of_terms, *extra, *array.shape[-2:]))
        flat = whole.reshape(-1, math.prod(extra), *array.shape[-2:])
        own = flat[self.terms, :, :, self.run if array.shape[-1] > 1 else 0]
        own[self.terms < 0] = 0
        return np.ascontiguousarray(np.moveaxis(own, 1, -1))

    def log_prob(self, x: Array) -> Array:
        return self._gather(self.base.log_prob(self.value))

    def guide(self, x: Array) -> Array:
        return self._gather(self.base.guide(self.value))

    def coordinates(self, x: Array) -> list[Array] | None:
        own = self.base.coordinates(self.value)
        return own and [self._gather(coordinate, self.base.vector) for coordinate in own]

    def scores(self, x: Array) -> list[Score]:
        return [
            Score(*(self._gather(part, self.base.vector) for part in s))
            for s in self.base.scores(self.value)
        ]

    def first_inner(self) -> "_ByGroup":
        return dataclasses.replace(self, base=self.base.first_inner())


class Groups(Integrand):
    """One group's coordinates. A slot is an outcome with a value of the shared coordinates."""

    def __init__(self, whole: Integrand, plates: Plates, shared: Points, given: Given) -> None:
        """`shared` and `given` have a column for each slot."""
        self.whole, self.plates, self.shared, self.given = whole, plates, shared, given
        self.experiment, self.has_counts = whole.experiment, whole.has_counts
        self.dimension, self.n_states, self.separable = len(plates.local), 1, False
        self.batch = whole.batch * plates.n_groups
        slot, group = np.divmod(np.arange(shared.state.shape[1] * plates.n_groups), plates.n_groups)
        self.columns = {SLOT: slot[None], GROUP: group[None]}
        self.n_columns = len(slot)

    def reference(self, given: Given) -> tuple[Array, Array]:
        return np.zeros((self.dimension, 1)), np.eye(self.dimension)

    def split(self, u: Array, generator: np.random.Generator) -> Points:
        """Whole draws `(dimension, 1, slots)` as a column for each group."""
        local = np.moveaxis(u[self.plates.local], 1, -1)
        padding = (self.plates.local < 0)[:, None, None]
        local = np.where(padding, generator.standard_normal(local.shape), local).reshape(
            self.dimension, 1, -1
        )
        return Points(local, np.zeros(local.shape[1:], int))

    def joined(self, u: Array, slot: Array, group: Array) -> tuple[Points, Array, Array]:
        """Pack columns into as few whole draws as can hold them; with each one's slot and run."""
        key = slot * self.plates.n_groups + group
        order = np.argsort(key, kind="stable")
        turn = np.empty_like(key)
        turn[order] = np.arange(len(key)) - np.searchsorted(key[order], key[order])
        runs, run = np.unique(slot * (turns := turn.max() + 1) + turn, return_inverse=True)
        whole = np.zeros(
            (self.whole.dimension + 1, u.shape[1], len(runs))
        )  # a last row for padding
        whole[self.plates.local[:, group], :, run] = np.moveaxis(
            np.broadcast_to(u, (*u.shape[:2], len(run))), 1, -1
        )
        whole[self.plates.shared] = self.shared.u[..., runs // turns]
        return Points(whole[:-1], self.shared.state[:, runs // turns]), runs // turns, run

    def factors(self, points: Points, given: Given) -> tuple[list[Factor], list[Factor]]:
        u, beyond = self.within_reach(points.u, np.zeros(self.dimension))
        whole, slots, run = self.joined(u, given[SLOT][0], given[GROUP][0])
        own, rest = self.whole.factors(whole, chosen(self.given, slots))
        self.experiment.meter.add(8.0 * self.experiment.readings * whole.u[0].size)
        pairs = zip([*own, *rest], self.plates.shapes, self.plates.terms, strict=True)
        found: list[Factor] = [
            (_ByGroup(*factor, shape, terms[:, given[GROUP][0]], run), run)
            for factor, shape, terms in pairs
        ]
        return found[: len(own)], found[len(own) :] + beyond


class Shared(Integrand):
    """The shared coordinates, with every group integrated out.

    Fitting sees only Laplace's approximation to that.
    """

    def __init__(self, whole: Integrand, plates: Plates, seed: Seed) -> None:
        self.whole, self.plates, self.generator = whole, plates, seed.generator()
        self.experiment, self.n_states, self.separable = whole.experiment, whole.n_states, False
        self.free, self.dimension = [whole.free[k] for k in plates.shared], len(plates.shared)
        self.has_counts = self.frugal = True  # so secants, and a single start
        self.batch = max(4 * whole.batch // (len(plates.local) + 1), 8)

    def reference(self, given: Given) -> tuple[Array, Array]:
        return np.zeros((self.dimension, 1)), np.eye(self.dimension)

    def _groups(self, points: Points, given: Given, n_outer: int) -> tuple[Groups, Array]:
        """A slot for every draw of every outcome, and the log weight of those beyond reach."""
        shape = points.u.shape[1], n_outer
        u, beyond = self.within_reach(
            np.broadcast_to(points.u, (self.dimension, *shape)), np.zeros(self.dimension)
        )
        slots = Points(
            u.reshape(self.dimension, 1, math.prod(shape)),
            np.broadcast_to(points.state, shape).reshape(1, -1),
        )
        groups = Groups(
            self.whole, self.plates, slots, chosen(given, np.tile(np.arange(n_outer), shape[0]))
        )
        return groups, np.broadcast_to(log_density(beyond), shape)

    def heights(self, points: Points, given: Given, n_outer: int) -> Array:
        def score(own: Points, part: Given, length: int) -> list[Array]:
            groups, offset = self._groups(own, part, length)
            count = groups.n_columns
            start = np.zeros((count, groups.dimension))
            peaks = Climber(groups, groups.columns).climb(
                start, np.zeros(count, int), np.arange(count), 12
            )
            masses = np.fmax(peaks.height - np.linalg.slogdet(peaks.precision)[1] / 2, -np.inf)
            return [offset + masses.reshape(*offset.shape, -1).sum(axis=2)]

        return self._batched(score, points, given, n_outer)[0]

    def log_weights(
        self, points: Points, given: Given, own_first: bool = False, level: int = 0
    ) -> tuple[Array, Array]:
        n_inner, n_outer = points.u.shape[1:]
        if not own_first:
            rough = self.heights(points, given, n_outer) + log_standard_normal(points.u)
            return rough, rough
        effort, result = Effort(level // 2, len(self.plates.local)), np.empty((2, n_inner, n_outer))
        count = 16 * (1 + level)
        for rows in spans(n_inner, most := effort.batch(1) // self.plates.n_groups):
            for part in spans(n_outer, most // (rows.stop - rows.start)):
                own = Points(points.u[:, rows, part], points.state[rows, part])
                result[:, rows, part] = self._sampled(
                    own, chosen(given, part), effort, count, rows.start == 0
                )
        return result[0] + log_standard_normal(points.u), result[1]

    def _sampled(
        self, points: Points, given: Given, effort: Effort, count: int, own_first: bool
    ) -> tuple[Array, Array]:
        """Unbiased weights, but for the first row's, whose samples hold the generating draw."""
        n_outer = points.u.shape[2]
        groups, offset = self._groups(points, given, n_outer)
        fitter = Fitter(groups, groups.columns, groups.n_columns, effort, self.generator)
        mixture = fitter.fit()
        u, state = mixture.sample(count, effort.freedom, 1, self.generator)
        if own_first:
            first = n_outer * self.plates.n_groups
            u[:first, :, 0] = groups.split(given[OWN], self.generator).u[:, 0].T
        draws = fitter.weighed(mixture, u, state)
        log_mass = log_sum_exp(draws.log_weight, axis=1) - np.log(count)
        mean = product(shares(draws.log_weight, axis=1), draws.log_likelihood).sum(axis=1)
        return offset + log_mass.reshape(*offset.shape, -1).sum(axis=2), mean.reshape(
            *offset.shape, -1
        ).sum(axis=2)
