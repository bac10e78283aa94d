"""How the goal's targets are held fixed while everything else is integrated out.

- A parameter that is a one-to-one map of its own coordinates is held by those coordinates.
- One that depends on nuisance parameters is pinned to its value, which brings in its density.
- A discrete target is observed, with a likelihood of one or zero.
- Any other formula is solved for, through `charts`.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from boed.algebra import Piece, Program, Term
from boed.arrays import Array, own_shape
from boed.distributions.base import ONE, Distribution, Score
from boed.distributions.continuous import Normal
from boed.distributions.discrete import Exactly
from boed.distributions.repeats import Counted
from boed.evidence.charts import Chart, Points, owners, stacked, term_values
from boed.model.graph import FUTURE, Model, Scope
from boed.model.readings import Factor

Given = Mapping[str, Array]  # what each outer draw fixes, as `(..., 1, n_outer)` arrays

HELD, LABELS, VALUES, CHART = "(held)", "(labels)", "(targets)", "(chart)"
_ROUNDING = 1e-9  # relative, in a target that is computed twice


@dataclass(frozen=True, eq=False)
class Offset(Distribution):
    """A term of the log weight that is no density, such as a Jacobian."""

    log: Array

    def log_prob(self, x: Array) -> Array:
        return self.log

    def coordinates(self, x: Array) -> list[Array]:
        return [self.log]

    def scores(self, x: Array) -> list[Score]:
        return [Score(ONE, 0 * ONE)]


@dataclass(frozen=True, eq=False)
class Case:
    """A piece on which the continuous targets are smooth, and the charts that cover it.

    `solved` are the positions of those that are solved for. The rest follow from them, or are
    constant here; they must agree to within `slack`, and rounding.
    """

    piece: Piece
    solved: list[int]
    slack: Array
    charts: list[Chart]


@dataclass(frozen=True, eq=False)
class Targets:
    """What is left of the formulas, once simplified, is `discrete` and `continuous`.

    `steers` says that the discrete ones are set by the state and the held coordinates alone.
    `atoms` label the values of the flat cases, which come last, if no parameter is held.
    """

    model: Model
    everything: bool = False
    held: list[int] = field(default_factory=list)
    pinned: Mapping[str, Array] = field(default_factory=dict)
    discrete: tuple[Term, ...] = ()
    steers: bool = False
    continuous: tuple[Term, ...] = ()
    cases: tuple[Case, ...] = ()
    atoms: tuple[Term, ...] = ()

    @functools.cached_property
    def parted(self) -> tuple["Targets", "Targets"]:
        """For draws at an atom, which a shared pool can serve; and for all the others."""
        smooth = tuple(case for case in self.cases if case.solved)
        labelled = Targets(self.model, discrete=(*self.atoms, *self.discrete))
        return labelled, replace(self, cases=smooth, atoms=())

    @functools.cached_property
    def charts(self) -> list[Chart]:
        return [chart for case in self.cases for chart in case.charts]

    @functools.cached_property
    def _discrete(self) -> Program:
        return Program(self.discrete)

    @functools.cached_property
    def _continuous(self) -> Program:
        return Program(
            [*self.continuous, *(c for case in self.cases for c in case.piece.conditions)]
        )

    @property
    def separable(self) -> bool:
        """Whether one pool of draws can serve every outer draw."""
        return not (self.held or self.pinned or self.cases)

    @property
    def names(self) -> set[str]:
        """The nodes that observing the goal needs."""
        future = {FUTURE} & self.model.nodes.keys()
        return future.union(self.pinned, self._discrete.names, self._continuous.names)

    @property
    def fixed_rows(self) -> set[int]:
        """Coordinates that are never integrated over."""
        rows = set(self.held)
        for name, mask in self.pinned.items():
            block = self.model.blocks[name]
            rows.update((block.rows.start + np.flatnonzero(mask)).tolist())
        if self.charts:
            rows.update(set.intersection(*(set(chart.pivots) for chart in self.charts)))
        return rows

    def _pins(self, values: Given) -> dict[str, tuple[Array, Array]]:
        return {name: (mask, values[name]) for name, mask in self.pinned.items()}

    def _labels(self, scope: Scope) -> Array:
        assert scope.z is not None and scope.state is not None
        draws = np.broadcast_shapes(scope.z.shape[1:], scope.state.shape)
        return stacked(self.discrete, term_values(self._discrete, scope), draws)

    def observe(self, scope: Scope, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """What a row of outer draws fixes. A draw that no chart finds has chart -1."""
        assert scope.z is not None and scope.state is not None
        given = {HELD: scope.z[self.held], **{name: scope[name] for name in self.pinned}}
        if self.discrete:
            given[LABELS] = self._labels(scope)
        if self.cases:
            values, draws = term_values(self._continuous, scope), scope.state.shape
            points = Points(self.model, inputs, scope.z[:, 0], scope.state[0], self._pins(given))
            goal, chart, first = stacked(self.continuous, values, draws), np.full(draws, -1), 0
            for case in self.cases:
                part = np.flatnonzero(np.broadcast_to(case.piece.holds(values), draws))
                owner = owners(case.charts, points.some(part), goal[case.solved, 0][:, part])
                chart[0, part] = np.where(owner < 0, -1, first + owner)
                first += len(case.charts)
            given |= {VALUES: goal, CHART: chart}
        return given

    def settle(
        self, z: Array, state: Array, chart: Array, given: Given, inputs: Mapping[str, Any]
    ) -> list[Factor]:
        """Move the pivots of `z` onto each outer draw's surface, in place; give the factors."""
        draws = z.shape[1:]

        def flat(array: Array) -> Array:
            shape = own_shape(array)
            return np.broadcast_to(array, (*shape, *draws)).reshape(*shape, -1)

        pins = self._pins({name: flat(given[name])[..., None, :] for name in self.pinned})
        points = Points(self.model, inputs, z.reshape(len(z), -1, copy=False), flat(state), pins)
        chart, origin, goal = flat(chart), flat(given[CHART]), flat(given[VALUES])
        pivots = np.zeros((max(len(case.solved) for case in self.cases), len(chart)))
        offset = np.full(len(chart), -np.inf)
        listed = [(case, k) for case in self.cases for k in range(len(case.charts))]
        for number, (case, k) in enumerate(listed):
            # Cases that solve for other targets have, almost surely, no value in common.
            alike = np.array([other.solved == case.solved for other, _ in listed])
            if (part := np.flatnonzero((chart == number) & alike[origin])).size:
                x, offset[part] = self._on_chart(case, k, points.some(part), goal[:, part])
                rows = np.array(case.charts[k].pivots, int)[:, None]
                points.z[rows, part] = pivots[: len(x), part] = x
        return [
            (Normal(pivots.reshape(len(pivots), *draws), ONE), 0 * ONE),
            (Offset(offset.reshape(draws)), ONE),
        ]

    def _on_chart(self, case: Case, k: int, points: Points, goal: Array) -> tuple[Array, Array]:
        """The pivots, and the log of the change of variables: -inf for another chart's root."""
        x, log_slope = case.charts[k].solve(points, goal[case.solved])
        points.z[list(case.charts[k].pivots)] = x
        own = owners(case.charts[:k], points, goal[case.solved]) < 0
        if case.piece.conditions or len(case.solved) < len(goal):
            values = term_values(self._continuous, points.scope())
            reached = stacked(self.continuous, values, (1, len(own)))[:, 0]
            agree = np.abs(reached - goal) <= case.slack[:, None] + _ROUNDING * np.abs(goal)
            own &= case.piece.holds(values)[0] & np.delete(agree, case.solved, axis=0).all(axis=0)
        return x, np.where(own, -log_slope, -np.inf)

    def factors(self, scope: Scope, given: Given) -> list[Factor]:
        """The likelihood of the pinned and discrete targets, and of a future outcome."""
        factors: list[Factor] = []
        for name, mask in self.pinned.items():
            law = scope.law(name)
            factors.append((law if mask.all() else Counted(law, 1.0 * mask), given[name]))
        if self.discrete:
            factors.append((Exactly(self._labels(scope), self.steers), given[LABELS]))
        if FUTURE in self.model.nodes:
            factors.append((scope.distribution(FUTURE), given[FUTURE]))
        return factors
