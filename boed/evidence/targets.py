"""How the goal's targets are held fixed while everything else is integrated out.

- A parameter that is a one-to-one map of its own coordinates is held by those coordinates.
- One that depends on nuisance parameters is pinned to its value, which brings in its density.
- A discrete target is observed, with a likelihood of one or zero.
- Any other formula is solved for, through `charts`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boed.arrays import Array, own_shape, pick
from boed.distributions.base import ONE, Distribution, Score
from boed.distributions.continuous import Normal
from boed.distributions.discrete import Exactly
from boed.distributions.repeats import Counted
from boed.errors import InputError, located
from boed.evidence.charts import Chart, Surface, owners
from boed.formula import Expression
from boed.model.graph import FUTURE, Model, Scope
from boed.model.readings import Factor

Given = Mapping[str, Array]  # what each outer draw fixes, as `(..., 1, n_outer)` arrays

HELD, VALUES, CHART = "(held)", "(targets)", "(chart)"
KEY = "goal.targets"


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
class Targets:
    """`discrete` and `solved` are positions among the elements of `formulas`, laid end to end.

    A solved target that also has point masses, as `maximum(a, 0)` does, has `atoms`; those
    values are observed like discrete ones, in one more chart.
    """

    model: Model
    everything: bool = False
    held: list[int] = field(default_factory=list)
    pinned: Mapping[str, Array] = field(default_factory=dict)
    formulas: tuple[Expression, ...] = ()
    discrete: list[int] = field(default_factory=list)
    steers: bool = False
    solved: list[int] = field(default_factory=list)
    charts: tuple[Chart, ...] = ()
    atoms: Array | None = None
    scaling: tuple[Array, Array, Array] | None = None

    @property
    def n_charts(self) -> int:
        return max(len(self.charts) + (self.atoms is not None), 1)

    @property
    def separable(self) -> bool:
        """Whether one pool of draws can serve every outer draw."""
        return not (self.held or self.pinned or self.solved)

    @property
    def names(self) -> set[str]:
        """The nodes that observing the goal needs."""
        future = {FUTURE} & self.model.nodes.keys()
        return future.union(self.pinned, *(formula.names for formula in self.formulas))

    @property
    def fixed_rows(self) -> set[int]:
        """Coordinates that are never integrated over."""
        rows = set(self.held)
        for name, mask in self.pinned.items():
            block = self.model.blocks[name]
            rows.update((block.rows.start + np.flatnonzero(mask)).tolist())
        if self.charts and self.atoms is None:
            rows.update(set.intersection(*(set(chart.pivots) for chart in self.charts)))
        return rows

    def values(self, scope: Scope) -> Array:
        """Every element of the formulas, `(k, n_inner, n_outer)`."""
        assert scope.z is not None and scope.state is not None
        draws, parts = np.broadcast_shapes(scope.z.shape[1:], scope.state.shape), []
        for formula in self.formulas:
            with located(KEY):
                value = formula.evaluate(scope.needing(formula.names), scope.tally)
                if value.dtype.kind == "U":
                    raise InputError("a target must be a number, not text")
            parts.append(np.broadcast_to(value, (*own_shape(value), *draws)).reshape(-1, *draws))
        return np.concatenate(parts).astype(float, copy=False)

    def _evened(self, values: Array) -> Array:
        """The solved elements on a scale where Newton's method converges in a few steps."""
        assert self.scaling is not None
        sign, centre, spread = self.scaling
        solved = values[self.solved]
        return np.where(sign != 0, np.log(np.abs(solved)), np.arcsinh((solved - centre) / spread))

    def surface(
        self, inputs: Mapping[str, Any], state: Array, pinned: Mapping[str, Array]
    ) -> Surface:
        def surface(z: Array, among: Array) -> Array:
            pins = {name: (self.pinned[name], pick(v, among)) for name, v in pinned.items()}
            return self._evened(self.values(Scope(self.model, inputs, z, state[None, among], pins)))

        return surface

    def observe(self, scope: Scope, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """What a row of outer draws fixes. A draw that no chart finds has chart -1."""
        assert scope.z is not None and scope.state is not None
        given = {HELD: scope.z[self.held], **{name: scope[name] for name in self.pinned}}
        if self.discrete or self.solved:
            given[VALUES] = self.values(scope)
        if self.charts:
            surface = self.surface(inputs, scope.state[0], {n: given[n] for n in self.pinned})
            goal, everyone = self._evened(given[VALUES])[:, 0], np.arange(scope.z.shape[2])
            chart = owners(self.charts, surface, scope.z[:, 0], goal, everyone)[None]
            given[CHART] = np.where(self._at_atom(given), len(self.charts), chart)
        return given

    def _at_atom(self, given: Given) -> Array:
        return np.isin(given[VALUES][self.solved[0]], [] if self.atoms is None else self.atoms)

    def settle(
        self, z: Array, state: Array, chart: Array, given: Given, inputs: Mapping[str, Any]
    ) -> list[Factor]:
        """Move the pivots of `z` onto each outer draw's surface, in place; give the factors."""
        draws = z.shape[1:]

        def flat(array: Array) -> Array:
            return np.broadcast_to(array, (*own_shape(array), *draws)).reshape(
                *own_shape(array), -1
            )

        points, chart, at_atom = (
            z.reshape(len(z), -1, copy=False),
            flat(chart),
            flat(self._at_atom(given)),
        )
        surface = self.surface(
            inputs, flat(state), {n: flat(given[n])[..., None, :] for n in self.pinned}
        )
        goal = flat(self._evened(given[VALUES]))
        pivots = np.zeros(goal.shape)
        offset = np.where(at_atom & (chart == len(self.charts)), 0, -np.inf)
        for number, each in enumerate(self.charts):
            if (part := np.flatnonzero((chart == number) & ~at_atom)).size:
                pivots[:, part], log_slope = each.solve(
                    surface, points[:, part], goal[:, part], part
                )
                points[np.array(each.pivots)[:, None], part] = pivots[:, part]
                taken = (
                    owners(self.charts[:number], surface, points[:, part], goal[:, part], part) >= 0
                )
                offset[part] = np.where(taken, -np.inf, -log_slope)
        return [
            (Normal(pivots.reshape(-1, *draws), ONE), 0 * ONE),
            (Offset(offset.reshape(draws)), ONE),
        ]

    def factors(self, scope: Scope, given: Given) -> list[Factor]:
        """The likelihood of the pinned and discrete targets, and of a future outcome."""
        factors: list[Factor] = []
        for name, mask in self.pinned.items():
            law = scope.law(name)
            factors.append((law if mask.all() else Counted(law, 1.0 * mask), given[name]))
        if self.discrete or self.atoms is not None:
            values = self.values(scope)
            factors.append(
                (Exactly(values[self.discrete], self.steers), given[VALUES][self.discrete])
            )
            if self.atoms is not None:
                missed = self._at_atom(given) & (values != given[VALUES])[self.solved[0]]
                factors.append((Exactly(1.0 * missed, False), 0 * ONE))
        if FUTURE in self.model.nodes:
            factors.append((scope.distribution(FUTURE), given[FUTURE]))
        return factors
