"""The values of terms at draws, and their exact derivatives in the leaves."""

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from boed.algebra.terms import CANCELLED, Term, subterms
from boed.arrays import Array, lift
from boed.formula import Expression
from boed.formula.functions import BUILT_IN

ByTerm = Mapping[Term, Array]


class Program:
    """Some terms, in an order in which they can be computed. Arrays have the draw axes alone."""

    def __init__(self, terms: Iterable[Term]) -> None:
        self.terms = tuple(terms)
        self.steps = subterms(self.terms)
        self.leaves = [term for term in self.steps if term.source]

    @property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(leaf.source.names for leaf in self.leaves if leaf.source))

    def at_leaves(self, evaluate: Callable[[Expression], Array]) -> dict[Term, Array]:
        sources = {leaf.source for leaf in self.leaves if leaf.source}
        flat = {s: (v := evaluate(s)).reshape(-1, *v.shape[-2:]) for s in sources}
        return {leaf: 1.0 * flat[leaf.source][leaf.position] for leaf in self.leaves if leaf.source}

    def values(self, leaves: ByTerm) -> dict[Term, Array]:
        """Of every step."""
        values = dict(leaves)
        for term in self.steps:
            arguments = [values[argument] for argument in term.arguments]
            if term.operation == "sum":
                parts = (weight * x for weight, x in zip(term.weights, arguments, strict=True))
                values[term] = sum(parts, lift(term.constant))
            elif term.operation == "step":
                values[term] = arguments[0]
            elif term.operation == "moves":
                values[term] = 1.0 * _moves(term.arguments[0], values)
            elif arguments:
                values[term] = 1.0 * BUILT_IN[term.operation].apply(*arguments)
        return values

    def changes(self, values: ByTerm, leaves: ByTerm) -> dict[Term, Array]:
        """Of every step, to first order, for these changes in the leaves."""
        changes: dict[Term, Array] = {}
        for term in self.steps:
            moved = [changes[argument] for argument in term.arguments]
            if not term.continuous or term.source:
                changes[term] = leaves[term] if term.continuous else lift(0.0)
            elif term.operation == "where":
                changes[term] = np.where(values[term.arguments[0]] != 0, *moved[1:])
            else:
                slopes = zip(_slopes(term, values), moved, term.arguments, strict=True)
                parts = [slope * change for slope, change, of in slopes if of.continuous]
                change = sum(parts[1:], parts[0])
                if len(parts) > 1:  # or else `a * b / b` would seem to depend on `b`
                    change = change * (np.abs(change) > CANCELLED * sum(map(np.abs, parts)))
                changes[term] = change
        return changes


def _slopes(term: Term, values: ByTerm) -> Iterable[Array | float]:
    if term.operation == "sum":
        return term.weights
    slopes = BUILT_IN[term.operation].slopes
    assert slopes
    return slopes(values[term], *(values[argument] for argument in term.arguments))


def _moves(term: Term, values: ByTerm) -> Array:
    program = Program([term])
    # A direction with no simple ratios, along which nothing cancels by chance.
    direction = {leaf: lift(2 + math.sin(leaf.serial + 1)) for leaf in program.leaves}
    return np.abs(program.changes(values, direction)[term]) > 0
