"""A cheap stand-in for the groups' ODE: a quadratic in its inputs, about a point for each outcome.

Positive values are taken in logs, in which kinetics are much nearer to linear. The stand-in only
ever shapes proposals. Weights come from the real solver, so its error can widen the bounds but
cannot move them off the truth.
"""

import numpy as np

from boed.arrays import CACHED_ELEMENTS, Array, own_shape
from boed.evidence.draws import Draws
from boed.evidence.integrand import Integrand, Points
from boed.evidence.targets import Given
from boed.model.graph import Scope
from boed.model.nodes import Computed
from boed.model.ode import SOLUTION
from boed.sampling import Seed

_MOST_INPUTS = 10
_STEP = 0.3  # of an input's prior spread
_REACH = 8.0  # steps beyond which the quadratic is continued as a straight line
_READING_COST = 45.0


class StandIn(Integrand):
    def __init__(self, exact: Integrand, node: Computed, trial: dict[str, Array]) -> None:
        """`trial` holds the ODE's uncertain inputs at some draws."""
        model = exact.experiment.model
        super().__init__(exact.experiment, exact.outcome, exact.goal)
        self.node, self.batch = node, max(CACHED_ELEMENTS // self.experiment.readings, 8)
        self.logged = {name: bool((value > 0).all()) for name, value in trial.items()}
        self.steps = {n: _STEP * self._warped(n, v).std(axis=-2).mean() for n, v in trial.items()}
        used = model.ancestors(self.experiment.simulated) & model.nodes.keys()
        self.states = [name for name in sorted(used) if SOLUTION in model.nodes[name].uses]

    @classmethod
    def of(cls, exact: Integrand, n_groups: int) -> "StandIn | None":
        """Where each input is one number, or one for each group, one nudge serves all groups."""
        experiment, model = exact.experiment, exact.experiment.model
        if SOLUTION not in model.ancestors(model.observations) or exact.n_states > 1:
            return None
        node = model.nodes[SOLUTION]
        assert isinstance(node, Computed)
        draws = experiment.sample(Seed(0), 64, widen=False)
        scope = experiment.scope(draws, run=False)
        uncertain = (n for n in sorted(node.uses) if model.ancestors([n]) & model.blocks.keys())
        trial = {name: scope[name] for name in uncertain}
        if not 0 < len(trial) <= _MOST_INPUTS or any(
            value.dtype.kind != "f" or own_shape(value) not in ((), (n_groups,), (n_groups, 1))
            for value in trial.values()
        ):
            return None
        stand_in = cls(exact, node, trial)
        one = experiment.scope(draws.rows(slice(1)))
        by_group = all(own_shape(one[name])[:1] == (n_groups,) for name in stand_in.states)
        return stand_in if by_group and all(stand_in.steps.values()) else None

    def _warped(self, name: str, value: Array) -> Array:
        return np.log(np.maximum(value, 1e-300)) if self.logged[name] else value

    def fitted(self, points: Points, given: Given) -> dict[str, Array]:
        """What the stand-in needs in `given`, from solves around one point for each outcome."""
        draws, _ = self.place(points, given)
        values = dict(self.experiment.scope(draws, run=False).needing(self.node.uses))
        found = {f"(origin){name}": self._warped(name, values[name]) for name in self.steps}
        unit = np.eye(len(self.steps))
        first, second = np.tril_indices(len(unit))
        pattern = np.concatenate([0 * unit[:1], unit, (unit[first] + unit[second]).clip(max=1)])
        pattern[1 + len(unit) :][first == second] *= -1
        for (name, step), offsets in zip(self.steps.items(), pattern.T, strict=True):
            moved = found[f"(origin){name}"] + step * offsets[:, None]
            values[name] = np.exp(moved) if self.logged[name] else moved
        runs = len(pattern) * draws.shape[1]
        self.experiment.meter.add(0, runs)
        solution = self.node.evaluate(values, None)
        terms = np.hstack([pattern[:, :1] ** 0, pattern, pattern[:, first] * pattern[:, second]])
        for state in self.states:
            logged = found[f"(logged){state}"] = (solution[state] > 0).all(axis=-2, keepdims=True)
            warped = np.where(logged, np.log(solution[state]), solution[state])
            coefficients = np.moveaxis(np.linalg.inv(terms) @ warped, -2, 0)
            found[f"(coefficients){state}"] = coefficients[..., None, :]
        return found

    def scope(self, draws: Draws, given: Given) -> Scope:
        scope = self.experiment.scope(draws, given, run=False)
        self.experiment.meter.add(_READING_COST * self.experiment.readings * draws.z[0].size)
        offsets = [
            (self._warped(name, scope[name]) - given[f"(origin){name}"]) / step
            for name, step in self.steps.items()
        ]
        scope.values[SOLUTION] = {
            state: _quadratic(given[f"(coefficients){state}"], offsets, given[f"(logged){state}"])
            for state in self.states
        }
        return scope


def _quadratic(coefficients: Array, offsets: list[Array], logged: Array) -> Array:
    """The coefficients run: constant, linear, then the lower triangle of products by rows."""
    times = (1,) * (logged.ndim - 3)  # groups lie along the first axis
    offsets = [offset.reshape(-1, *times, *offset.shape[-2:]) for offset in offsets]
    near = [offset.clip(-_REACH, _REACH) for offset in offsets]
    value, products = coefficients[0], iter(coefficients[1 + len(offsets) :])
    for row, offset in enumerate(offsets):
        slope = sum((next(products) * other for other in near[: row + 1]), coefficients[1 + row])
        value = value + slope * offset
    return np.exp(value) if logged.all() else np.where(logged, np.exp(value), value)
