"""A formula of arrays, written out as an array of scalar terms."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from boed.algebra.terms import Algebra, Term
from boed.arrays import Array, own_shape, varies
from boed.formula import Call, Expression, Name
from boed.formula.functions import BUILT_IN
from boed.formula.indexing import index
from boed.formula.tree import Index

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_COMBINED = {"prod": "*", "min": "minimum", "max": "maximum"}


class Context(Protocol):
    """What the names in a formula stand for."""

    def trial(self, expression: Expression) -> Array:
        """Its value at two draws."""

    def values(self, expression: Expression) -> dict[str, Array]:
        """Those of the names that it uses, at the same draws."""

    def definition(self, name: str) -> Expression | None: ...

    def leaves(self, expression: Expression) -> Sequence[Term]:
        """A term for each element of a parameter, or of something that cannot be read."""


class Expansion:
    """Its arrays hold terms, and have no draw axes."""

    def __init__(self, algebra: Algebra, context: Context) -> None:
        self.algebra, self.context = algebra, context
        self._named: dict[str, Array] = {}

    def of(self, expression: Expression) -> Array:
        if isinstance(expression, Name) and expression.name in self._named:
            return self._named[expression.name]
        value = self.context.trial(expression)
        if not varies(value):
            terms = [self.algebra.number(float(number)) for number in value.ravel()]
        elif (read := self._read(expression)) is not None:
            terms = list(read.ravel())
        else:
            terms = list(self.context.leaves(expression))
        array = np.array(terms, object).reshape(own_shape(value))
        if isinstance(expression, Name):
            self._named[expression.name] = array
        return array

    def _read(self, expression: Expression) -> Array | None:
        if isinstance(expression, Name):
            definition = self.context.definition(expression.name)
            return self.of(definition) if definition else None
        if isinstance(expression, Index):
            subscripts = expression.resolve(self.context.values(expression), None)
            if any(isinstance(each, np.ndarray) and varies(each) for each in subscripts):
                return None
            return index(self.of(expression.base)[..., None, None], subscripts)
        assert isinstance(expression, Call)
        name, function = expression.function, BUILT_IN.get(expression.function)
        if function is None or name == "linspace":
            return None
        if function.takes_text and any(
            self.context.trial(argument).dtype.kind == "U" for argument in expression.arguments
        ):
            return None
        arguments = [self.of(argument) for argument in expression.arguments]
        if name in _COMPARISONS and not any(t.continuous for each in arguments for t in each.flat):
            # Ties are common here, and a sum that has been rearranged could round across one.
            size = np.broadcast(*arguments).size
            return np.array([self.algebra.leaf(expression, k, False, False) for k in range(size)])
        if function.elementwise:
            apply = np.frompyfunc(
                lambda *terms: self.algebra.apply(name, *terms), len(arguments), 1
            )
            return np.asarray(apply(*arguments), object)
        if name == "list":
            return np.stack(arguments)
        if name == "@":
            return self._product(*arguments)
        if (axis := expression.keywords.get("axis")) is None:
            return _along(lambda terms: self._reduced(name, terms), arguments[0].ravel(), 0)
        position = int(self.context.trial(axis).item())
        return _along(lambda terms: self._reduced(name, terms), arguments[0], position)

    def _product(self, left: Array, right: Array) -> Array:
        def dot(row: Array, column: Array) -> Term:
            if not all(term.is_number for term in row):
                row, column = column, row
            return self.algebra.sum(
                (b, a.constant) if a.is_number else (self.algebra.apply("*", a, b), 1.0)
                for a, b in zip(row, column, strict=True)
            )

        columns = right[None] if right.ndim == 1 else right.swapaxes(-1, -2)
        dots = np.vectorize(dot, [object], signature="(k),(k)->()")
        return dots(np.atleast_2d(left)[..., None, :], columns[..., None, :, :])

    def _reduced(self, name: str, terms: Sequence[Term]) -> list[Term]:
        algebra = self.algebra
        if name in ("sum", "mean"):
            return [algebra.sum((term, 1 / len(terms) if name == "mean" else 1) for term in terms)]
        if name == "cumsum":
            return [algebra.sum((term, 1) for term in terms[: k + 1]) for k in range(len(terms))]
        if name == "diff":
            return [algebra.apply("-", terms[k + 1], terms[k]) for k in range(len(terms) - 1)]
        if len(terms) <= 1:
            return list(terms) or [algebra.number(1)]
        halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]  # which keeps the tree shallow
        return [algebra.apply(_COMBINED[name], *(self._reduced(name, half)[0] for half in halves))]


def _along(reduce: Callable[[Sequence[Term]], list[Term]], array: Array, axis: int) -> Array:
    lines = np.moveaxis(array, axis, -1)
    results = [reduce(list(lines[at])) for at in np.ndindex(lines.shape[:-1])]
    return np.moveaxis(np.array(results, object).reshape(*lines.shape[:-1], -1), -1, axis)
