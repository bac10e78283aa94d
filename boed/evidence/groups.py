"""A model's groups as one integrand, with a column for each, given the shared coordinates.

One model run serves a draw of every group.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from boed.arrays import Array, Shape
from boed.distributions.base import Distribution, Score
from boed.evidence.experiment import chosen
from boed.evidence.integrand import Integrand, Points
from boed.evidence.plates import Plates
from boed.evidence.targets import Given
from boed.model.readings import Factor

SLOT, GROUP = "(slot)", "(group)"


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
        gathered = flat[self.terms, :, :, self.run if array.shape[-1] > 1 else 0]
        gathered[self.terms < 0] = 0
        return np.ascontiguousarray(np.moveaxis(gathered, 1, -1))

    def log_prob(self, x: Array) -> Array:
        return self._gather(self.base.log_prob(self.value))

    def guide(self, x: Array) -> Array:
        return self._gather(self.base.guide(self.value))

    def coordinates(self, x: Array) -> list[Array] | None:
        whole = self.base.coordinates(self.value)
        return whole and [self._gather(coordinate, self.base.vector) for coordinate in whole]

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
        self.experiment = whole.experiment
        self.dimension, self.n_states, self.separable = len(plates.local), 1, False
        self.batch = whole.batch * plates.n_groups
        slot, group = np.divmod(np.arange(shared.state.shape[1] * plates.n_groups), plates.n_groups)
        self.columns = {SLOT: slot[None], GROUP: group[None]}
        self.n_columns = len(slot)

    @property
    def watched(self) -> list[int]:
        return []

    def has_scores(self, trial: Points, given: Given) -> bool:
        whole, slots, _ = self.joined(trial.u, given)
        return self.whole.has_scores(whole, chosen(self.given, slots))

    def reference(self, given: Given) -> tuple[Array, Array]:
        return np.zeros((self.dimension, 1)), np.eye(self.dimension)

    def split(self, u: Array, generator: np.random.Generator) -> Points:
        """Whole draws `(dimension, 1, slots)` as a column for each group."""
        local = np.moveaxis(u[self.plates.local], 1, -1)
        padding = (self.plates.local < 0)[:, None, None]
        local = np.where(padding, generator.standard_normal(local.shape), local)
        local = local.reshape(self.dimension, 1, -1)
        return Points(local, np.zeros(local.shape[1:], int))

    def joined(self, u: Array, columns: Given) -> tuple[Points, Array, Array]:
        """Pack columns into as few whole draws as can hold them; with each one's slot and run."""
        slot, group = columns[SLOT][0], columns[GROUP][0]
        key = slot * self.plates.n_groups + group
        order = np.argsort(key, kind="stable")
        turn = np.empty_like(key)
        turn[order] = np.arange(len(key)) - np.searchsorted(key[order], key[order])
        runs, run = np.unique(slot * (turns := turn.max() + 1) + turn, return_inverse=True)
        whole = np.zeros((self.whole.dimension + 1, u.shape[1], len(runs)))  # a last row to pad
        whole[self.plates.local[:, group], :, run] = np.moveaxis(
            np.broadcast_to(u, (*u.shape[:2], len(run))), 1, -1
        )
        whole[self.plates.shared] = self.shared.u[..., runs // turns]
        return Points(whole[:-1], self.shared.state[:, runs // turns]), runs // turns, run

    def values(self, u: Array) -> Array:
        """What the readings use of every column's coordinates, `(values, n_inner, columns)`."""
        whole, slots, run = self.joined(u, self.columns)
        values = self.plates.used.at(self.whole, whole, chosen(self.given, slots))
        table = self.plates.values[:, self.columns[GROUP][0]]
        return np.where((table < 0)[:, None], 0, values[table, :, run].swapaxes(1, 2))

    def factors(self, points: Points, given: Given) -> tuple[list[Factor], list[Factor]]:
        u, beyond = self.within_reach(points.u, np.zeros(self.dimension))
        whole, slots, run = self.joined(u, given)
        outcome, rest = self.whole.factors(whole, chosen(self.given, slots))
        self.experiment.meter.add(8.0 * self.experiment.readings * whole.u[0].size)
        pairs = zip([*outcome, *rest], self.plates.shapes, self.plates.terms, strict=True)
        found: list[Factor] = [
            (_ByGroup(*factor, shape, terms[:, given[GROUP][0]], run), run)
            for factor, shape, terms in pairs
        ]
        return found[: len(outcome)], found[len(outcome) :] + beyond
