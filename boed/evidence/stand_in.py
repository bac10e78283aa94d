"""A cheap stand-in for an ODE: its solution, linear in its inputs about one point for each outcome.

It only ever shapes proposals. Weights come from the real solver, so its error can widen the
bounds but cannot move them off the truth.
"""

import numpy as np

from boed.arrays import Array, own_shape
from boed.evidence.draws import Draws
from boed.evidence.integrand import Integrand, Points
from boed.evidence.targets import Given
from boed.model.graph import Scope
from boed.model.ode import SOLUTION, OdeNode

_NUDGE = 1e-3


def _offset(value: Array, anchor: Array) -> Array:
    """On a log scale where that is possible, on which kinetics are much nearer to linear."""
    return np.where(anchor > 0, np.log(np.maximum(value / anchor, 1e-9)), value - anchor)


class StandIn(Integrand):
    def __init__(self, exact: Integrand, node: OdeNode) -> None:
        super().__init__(exact.experiment, exact.outcome, exact.goal)
        model = self.experiment.model
        self.exact, self.node = exact, node
        self.inputs = [name for name in sorted(node.uses) if model.ancestors([name]) & model.blocks.keys()]
        self.states = [name for name in node.ode.rates if name in model.ancestors(self.experiment.simulated)]

    @classmethod
    def of(cls, exact: Integrand) -> "StandIn | None":
        """Elements of an uncoupled system move alone, so one nudge of an input serves them all."""
        node = exact.experiment.model.nodes.get(SOLUTION)
        if not isinstance(node, OdeNode) or node.ode.coupled or exact.n_states > 1:
            return None
        stand_in, experiment = cls(exact, node), exact.experiment
        trial = Scope(experiment.model, experiment.inputs, np.zeros((experiment.model.dimension, 1, 1)), np.zeros((1, 1), int))
        return stand_in if all(own_shape(trial[name])[-1:] in ((), (1,)) for name in stand_in.inputs) else None

    def about(self, points: Points, given: Given) -> dict[str, Array]:
        """What the stand-in needs in `given`, at one point for each outcome."""
        draws, _ = self.place(points, given)
        values = dict(self.experiment.scope(draws, run=False).needing(self.node.uses))
        anchors = {name: values[name] for name in self.inputs}
        count = len(self.inputs) + 1
        for number, (name, anchor) in enumerate(anchors.items(), 1):
            nudge = _NUDGE * (np.arange(count) == number)[:, None]
            values[name] = np.where(anchor > 0, anchor * np.exp(nudge), anchor + nudge)
        self.experiment.meter.add(self.experiment.run_cost * count * draws.shape[1], count * draws.shape[1])
        solution, found = self.node.evaluate(values, None), {f"(anchor){n}": v for n, v in anchors.items()}
        for state in self.states:
            base = found[f"(base){state}"] = solution[state][..., :1, :]
            slopes = _offset(solution[state][..., 1:, :], base) / _NUDGE
            found |= {f"(slope){state}:{name}": slopes[..., [k], :] for k, name in enumerate(self.inputs)}
        return found

    def scope(self, draws: Draws, given: Given) -> Scope:
        scope = self.experiment.scope(draws, given, run=False)
        self.experiment.meter.add(25.0 * self.experiment.readings * draws.z[0].size)
        offsets = {name: _offset(scope[name], given[f"(anchor){name}"]) for name in self.inputs}
        solution = scope.values[SOLUTION] = {}
        for state in self.states:
            base, change = given[f"(base){state}"], sum(given[f"(slope){state}:{n}"] * offsets[n] for n in self.inputs)
            solution[state] = np.where(base > 0, base * np.exp(change), base + change)
        return scope
