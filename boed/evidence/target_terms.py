"""The targets' formulas as scalar terms in the parameters. Only what has no formula is probed."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from boed import limits
from boed.algebra import Algebra, Expansion, Term
from boed.arrays import Array, own_shape, varies
from boed.errors import InputError
from boed.evidence.charts import Points
from boed.formula import Expression, Name, Tally
from boed.model.graph import REMOTE
from boed.model.nodes import Computed
from boed.model.validity import not_finite

_NUDGE = 1e-7  # in prior sds: it moves any smooth value, and seldom crosses a step
_FLAT = 0.99  # share of the draws at which a value must stand still to count as discrete
_MOST_ATOMS = 64
_FAR_BELOW = -37.0  # the last normal coordinate whose tail a double holds


class TargetTerms:
    """Raises errors with no key; they all belong to the targets."""

    def __init__(self, targets: Sequence[Expression], trials: Points) -> None:
        self.model, self.trials, self.algebra = trials.model, trials, Algebra()
        self.pair = trials.some(np.arange(2)).scope()
        self._check_sizes(targets)
        self.scope, self.probed = trials.scope(), False
        for target in targets:
            self._check_defined(target)
        expansion = Expansion(self.algebra, self)
        self.terms: list[Term] = [term for target in targets for term in expansion.of(target).flat]

    def _check_sizes(self, targets: Sequence[Expression]) -> None:
        """On two draws, before the targets are computed on thousands."""
        self.pair.tally = tally = Tally()
        values = [target.evaluate(self.values(target), tally) for target in targets]
        self.pair.tally = None
        if any(value.dtype.kind == "U" for value in values):
            raise InputError("a target must be a number, not text")
        most = limits.TARGET_ELEMENTS
        if sum(math.prod(own_shape(value)) for value in values) > most:
            raise InputError(f"the targets have more than {most:,} elements")
        if tally.width > most:
            raise InputError(f"the targets are made from an array of over {most:,} elements")

    def _check_defined(self, target: Expression) -> None:
        if isinstance(target, Name) and target.name in self.model.blocks:
            return
        undefined = np.isnan(target.evaluate(self.scope.needing(target.names)))
        undefined &= (np.abs(self.trials.z - self.trials.z.mean(axis=1)[:, None]) < REMOTE).all(0)
        if undefined.any() and isinstance(target, Name):
            raise not_finite(self.scope, target.name, (0, int(np.argwhere(undefined)[0, -1])))
        if undefined.any():
            raise InputError("a target gives NaN")

    def values(self, expression: Expression) -> dict[str, Array]:
        return self.pair.needing(expression.names)

    def trial(self, expression: Expression) -> Array:
        return expression.evaluate(self.values(expression))

    def definition(self, name: str) -> Expression | None:
        node = self.model.nodes[name]
        return node.expression if isinstance(node, Computed) else None

    def leaves(self, expression: Expression) -> list[Term]:
        if isinstance(expression, Name) and expression.name in self.model.blocks:
            return self._parameter(expression)
        self.probed = True
        nudged = self.trials.scope(_NUDGE * np.cos(np.arange(len(self.trials.z)))[:, None, None])
        here, there = (
            1.0
            * expression.evaluate(scope.needing(expression.names)).reshape(
                -1, len(self.trials.state)
            )
            for scope in (self.scope, nudged)
        )
        return [self._probed(expression, k, row, row == there[k]) for k, row in enumerate(here)]

    def _parameter(self, name: Name) -> list[Term]:
        block, law = self.model.blocks[name.name], self.pair.law(name.name)
        positive = np.full(block.shape, law.unbounded() is not law)
        if not block.discrete and not law.vector and not any(map(varies, law.arrays())):
            lowest = law.from_normal(np.full((*block.noise_shape, 1, 1), _FAR_BELOW))
            positive |= lowest[..., 0, 0] >= 0
        return [
            self.algebra.leaf(name, position, not block.discrete, bool(sign))
            for position, sign in enumerate(positive.flat)
        ]

    def _probed(self, source: Expression, position: int, values: Array, still: Array) -> Term:
        """Discrete if it stands still everywhere; a value at which it often does is an atom."""
        algebra = self.algebra
        leaf = algebra.leaf(source, position, continuous=still.mean() < _FLAT, positive=False)
        distinct = np.unique(values[still])
        if not leaf.continuous or not 0 < len(distinct) <= _MOST_ATOMS:
            return leaf
        tests = [algebra.apply("==", leaf, algebra.number(atom)) for atom in distinct.tolist()]
        at_atom = functools.reduce(functools.partial(algebra.apply, "or"), tests)
        return algebra.apply("where", at_atom, algebra.apply("step", leaf), leaf)
