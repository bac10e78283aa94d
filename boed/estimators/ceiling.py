"""An upper bound for the targets of a hierarchical model, which never runs the model itself.

Readings reach the targets only through the parameters that they use. They can therefore teach no
more than seeing those parameters exactly would: the data-processing inequality.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from boed.arrays import Array, product, shares
from boed.distributions.base import Distribution
from boed.distributions.repeats import Counted
from boed.estimators import adaptive
from boed.estimators.base import Size
from boed.evidence.belief import Belief
from boed.evidence.experiment import Experiment
from boed.evidence.meter import Meter
from boed.evidence.resolution import resolve_targets
from boed.evidence.setup import Setup
from boed.formula import Tally, Values
from boed.model.graph import Model
from boed.model.nodes import AnyLaw, Node, Observation, Parameter
from boed.sampling import Seed

_SIZE = Size(128, 512)


@dataclass(frozen=True, eq=False)
class _Sized:
    """A prior as the law of a reading, with an element for each of the parameter's."""

    law: AnyLaw
    ones: Array

    def evaluate(self, values: Values, tally: Tally | None = None) -> Distribution:
        law = self.law.evaluate(values, tally)
        return Counted(law, self.ones[..., 0, :, :] if law.vector else self.ones)


def _seen_exactly(experiment: Experiment) -> Model | None:
    """The prior alone, with the parameters that the readings use turned into readings."""
    model, goal = experiment.model, experiment.problem.goal
    used = model.reached(model.observations, {*model.parameters}) & model.blocks.keys()
    hidden = [name for name in model.parameters if name not in used]
    upstream = model.ancestors(
        [*hidden, *(name for target in goal.targets for name in target.expression.names)]
    )
    if not goal.targets or experiment.problem.data or upstream & used:
        return None
    nodes: dict[str, Node] = {
        name: model.nodes[name] for name in model.plan(frozenset(upstream | used))
    }
    for name in used:
        node = nodes[name]
        assert isinstance(node, Parameter)
        shape = model.blocks[name].shape
        nodes[name] = Observation(node.key, node.uses, _Sized(node.law, np.ones((*shape, 1, 1))))
    return Model(nodes, model.fixed, model.design_names, ())


def ceiling(experiment: Experiment, seed: Seed) -> float:
    """An estimate that is above the EIG on average; infinite if the model has no such bound."""
    model = _seen_exactly(experiment)
    if model is None:
        return math.inf
    problem = dataclasses.replace(experiment.problem, model=model)
    prior = Belief.prior(model)
    exact = Experiment(Setup(problem, prior, resolve_targets(problem, prior)), experiment.design)
    terms = adaptive.terms(exact.metered(meter := Meter(experiment.meter.deadline)), _SIZE, seed)
    experiment.meter.add(meter.work)
    return float(product(shares(terms.log_weight), terms.bounds.upper).sum())
