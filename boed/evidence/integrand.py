"""One term of the EIG, as a weight on whatever it leaves unobserved."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from boed.arrays import Array, pick, spans, total
from boed.evidence.belief import log_standard_normal
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment, Outer, chosen, log_density
from boed.evidence.targets import CHART, HELD, Given, Offset
from boed.model.graph import Scope
from boed.model.readings import Factor

_REACH = 10.0  # prior sds beyond which the model is not run: it may overflow there
_SOLVE_COST = 400.0  # of finding one root for one target


@dataclass(frozen=True, eq=False)
class Points:
    """Inner draws: free coordinates `(dimension, n_inner, n_outer)`, and states (with charts)."""

    u: Array
    state: Array

    def columns(self, part: slice | Array) -> "Points":
        return Points(pick(self.u, part), pick(self.state, part))


class Integrand:
    """The density of the data, and of the outcome and the goal if asked, is the integral of this.

    The integral is over standard normal free coordinates, and a sum over states.
    """

    def __init__(self, experiment: Experiment, outcome: bool, goal: bool) -> None:
        self.experiment, self.outcome, self.goal = experiment, outcome, goal
        model, targets = experiment.model, experiment.targets
        needed = {*model.switches, *experiment.problem.data.observed}
        needed |= {*model.observations} if outcome else set()
        needed |= targets.names if goal else set()
        involved = model.ancestors(needed)
        fixed = targets.fixed_rows if goal else set()
        self.involved = model.rows_of(involved)
        self.free = [row for row in self.involved if row not in fixed]
        self.held = targets.held if goal else []
        self.dimension, self.batch = len(self.free), experiment.batch
        self.n_states = model.n_states * (max(len(targets.charts), 1) if goal else 1)
        self.separable = not goal or targets.separable
        blocks = (model.blocks[name] for name in involved & model.blocks.keys())
        self.has_counts = any(
            b.discrete and b.by_state is None and b.rows.start in self.free for b in blocks
        )
        self._scored: bool | None = False if self.has_counts else None

    @property
    def watched(self) -> list[int]:
        """Positions of the free coordinates that are targets."""
        return [k for k, row in enumerate(self.free) if row in self.experiment.targets.held]

    def has_scores(self, trial: Points, given: Given) -> bool:
        """Whether every factor has derivatives. It is tried once, on the points given."""
        if self._scored is None:
            factors = self.every_factor(trial, given)
            self._scored = all(law.coordinates(value) is not None for law, value in factors)
        return self._scored

    def own_points(self, outer: Outer, generator: np.random.Generator) -> Points:
        """The draws that generated the outcomes: exact samples of this term's posterior."""
        u, state = outer.draws.z[self.free], outer.draws.state
        if self.goal and CHART in outer.given:
            chart = np.maximum(outer.given[CHART], 0)
            for number, each in enumerate(self.experiment.targets.charts):
                # In its own chart a pivot is solved for, so its coordinate carries nothing.
                unused = np.isin(self.free, each.pivots)[:, None, None] & (chart == number)
                u = np.where(unused, generator.standard_normal(u.shape), u)
            state = state + self.experiment.model.n_states * chart
        return Points(u, state)

    def reference(self, given: Given) -> tuple[Array, Array]:
        """A Gaussian for the free coordinates before the outcome: centres, and a root."""
        offset, slope, root = self.experiment.belief.conditional(self.free, self.held)
        return offset[:, None] + (slope @ given[HELD][:, 0] if self.held else 0), root

    @staticmethod
    def within_reach(u: Array, centre: Array) -> tuple[Array, list[Factor]]:
        far = ~(np.abs(u - centre[:, None, None]) < _REACH).all(axis=0)
        if not far.any():
            return u, []
        return np.where(far, centre[:, None, None], u), [
            (Offset(np.where(far, -np.inf, 0)), np.zeros((1, 1)))
        ]

    def place(self, points: Points, given: Given) -> tuple[Draws, list[Factor]]:
        """Whole draws for these points, and the factors that placing them brings."""
        experiment, targets = self.experiment, self.experiment.targets
        model, centre = experiment.model, experiment.belief.mean
        shapes = [points.u.shape[1:], points.state.shape]
        shape = np.broadcast_shapes(*shapes, *([] if self.separable else [given[HELD].shape[1:]]))
        u, factors = self.within_reach(points.u, centre[self.free])
        z = u
        if not self.separable or u.shape != (model.dimension, *shape):
            z = np.zeros((model.dimension, *shape))
            z[self.free] = u
        chart, state = (
            np.divmod(points.state, model.n_states) if self.n_states > 1 else (points.state,) * 2
        )
        if self.separable:
            return Draws(z, state, np.zeros((1, 1))), factors
        z[self.held] = given[HELD]
        if targets.charts:
            solves = max(len(case.solved) * len(case.charts) for case in targets.cases)
            experiment.meter.add(_SOLVE_COST * solves * math.prod(shape))
            factors += targets.settle(z, state, chart, given, experiment.functions)
        pinned = {name: (mask, given[name]) for name, mask in targets.pinned.items()}
        return Draws(z, state, np.zeros((1, 1)), pinned), factors

    def other_factors(self, scope: Scope, given: Given) -> list[Factor]:
        """All but the outcome's own likelihood."""
        goal = self.experiment.targets.factors(scope, given) if self.goal else []
        return self.experiment.background(scope) + goal

    def scope(self, draws: Draws, given: Given) -> Scope:
        return self.experiment.scope(draws, given, run=self.outcome)

    def factors(self, points: Points, given: Given) -> tuple[list[Factor], list[Factor]]:
        """The outcome's factors, and the rest."""
        draws, placed = self.place(points, given)
        scope = self.scope(draws, given)
        outcome = self.experiment.outcome_factors(scope, given) if self.outcome else []
        return outcome, placed + self.other_factors(scope, given)

    def every_factor(self, points: Points, given: Given) -> list[Factor]:
        outcome, rest = self.factors(points, given)
        return outcome + rest

    def _batched(
        self,
        score: Callable[[Points, Given, int], list[Array]],
        points: Points,
        given: Given,
        n_outer: int,
    ) -> Array:
        n_inner, batch = max(points.u.shape[1], len(points.state)), self.batch
        result = np.empty((2, n_inner, n_outer))
        for rows in spans(n_inner, batch):
            some = Points(
                points.u[:, rows], points.state[rows] if len(points.state) > 1 else points.state
            )
            for part in spans(n_outer, batch // (rows.stop - rows.start)):
                for k, value in enumerate(
                    score(some.columns(part), chosen(given, part), part.stop - part.start)
                ):
                    result[k, rows, part] = value
        return result

    def log_weights(self, points: Points, given: Given) -> tuple[Array, Array]:
        """The log of the integrand with its normal density, and the outcome's part of that."""

        def score(some: Points, part: Given, length: int) -> list[Array]:
            return [log_density(factors) for factors in self.factors(some, part)]

        outcome, rest = self._batched(score, points, given, points.u.shape[2])
        return outcome + rest + log_standard_normal(points.u), outcome

    def heights(self, points: Points, given: Given, n_outer: int) -> Array:
        """What climbing maximises, before the normal density."""
        return self._batched(
            lambda some, part, _: [height(self.every_factor(some, part))], points, given, n_outer
        )[0]


def height(factors: list[Factor]) -> Array:
    terms = (total(distribution.guide(value)) for distribution, value in factors)
    return np.fmax(sum(terms, np.zeros((1, 1))), -np.inf)
