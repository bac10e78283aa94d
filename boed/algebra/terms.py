"""Scalar terms. Equal terms are one object, and sums are kept flat, so `a + b - a` is `b`."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from boed import limits
from boed.arrays import lift
from boed.errors import InputError
from boed.formula import Expression
from boed.formula.functions import BUILT_IN

CANCELLED = 1e-12  # of its parts' sizes, a sum is rounding alone
_ALWAYS_POSITIVE = ("exp", "sigmoid", "normal_cdf")
_KEEP_POSITIVE = ("*", "/", "sqrt", "log1p", "expm1", "tanh", "erf")


@dataclass(frozen=True, eq=False)
class Term:
    """`operation` is a function of the formula language, or one of these:

    - "leaf": element `position` of `source`, which is not looked into;
    - "sum": `constant`, plus the arguments times `weights`. With no arguments, a number;
    - "step": its argument, where that is known to be locally constant;
    - "moves": whether its argument changes, here, with the continuous leaves.

    A term that is not `continuous` takes separate values only. `serial` is above its arguments'.
    """

    serial: int
    operation: str
    arguments: tuple["Term", ...] = ()
    continuous: bool = False
    positive: bool = False
    weights: tuple[float, ...] = ()
    constant: float = 0.0
    source: Expression | None = None
    position: int = 0

    @property
    def is_number(self) -> bool:
        return self.operation == "sum" and not self.arguments

    @property
    def may_vanish(self) -> bool:
        """Whether it is discrete, and may be zero."""
        guarded = self.operation == "where" and self.arguments[0] is self.arguments[1]
        guarded = guarded and self.arguments[2].positive
        return not (self.continuous or self.positive or self.is_number or guarded)

    @property
    def summands(self) -> dict["Term", float]:
        if self.operation != "sum":
            return {self: 1.0}
        return dict(zip(self.arguments, self.weights, strict=True))


def subterms(terms: Iterable[Term], continuous_only: bool = False) -> list[Term]:
    """These and all that they are made from, each after its arguments."""
    found, pending = set(), list(terms)
    while pending:
        if (term := pending.pop()) not in found:
            found.add(term)
            pending += term.arguments if term.continuous or not continuous_only else ()
    return sorted(found, key=lambda term: term.serial)


class Algebra:
    """Makes terms, and remembers them."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Term] = {}
        self._work = 0

    def _term(self, key: Hashable, operation: str, *arguments: Term, **fields: object) -> Term:
        if key not in self._made:
            self._made[key] = Term(len(self._made), operation, arguments, **fields)  # type: ignore[arg-type]
        return self._made[key]

    def leaf(self, source: Expression, position: int, continuous: bool, positive: bool) -> Term:
        fields = {"source": source, "position": position, "positive": positive}
        return self._term((source, position), "leaf", continuous=continuous, **fields)

    def number(self, value: float) -> Term:
        return self._term(("sum", value), "sum", constant=value, positive=value > 0)

    def sum(self, parts: Iterable[tuple[Term, float]], constant: float = 0.0) -> Term:
        weights: dict[Term, float] = {}
        for part, factor in parts:
            constant += factor * part.constant
            self._work += len(part.weights) + 1
            for term, weight in part.summands.items():
                before, added = weights.get(term, 0.0), factor * weight
                lost = abs(before + added) <= CANCELLED * abs(added) < math.inf
                weights[term] = 0.0 if lost else before + added
        if self._work > limits.TARGET_OPERATIONS:
            raise InputError(
                f"the targets take more than {limits.TARGET_OPERATIONS:,} operations to untangle;"
                " name fewer, or use predict"
            )
        terms = sorted((term for term in weights if weights[term]), key=lambda term: term.serial)
        kept = tuple(weights[term] for term in terms)
        if not terms or (kept == (1.0,) and not constant):
            return terms[0] if terms else self.number(constant)
        return self._term(
            (*terms, kept, constant),
            "sum",
            *terms,
            continuous=any(term.continuous for term in terms),
            positive=constant >= 0 and min(kept) > 0 and all(term.positive for term in terms),
            weights=kept,
            constant=constant,
        )

    def apply(self, operation: str, *arguments: Term) -> Term:
        """Kinks all become `where`, and whatever is linear becomes a sum."""
        first, last = arguments[0], arguments[-1]
        if operation in BUILT_IN and all(argument.is_number for argument in arguments):
            numbers = (lift(argument.constant) for argument in arguments)
            return self.number(float(BUILT_IN[operation].apply(*numbers).item()))
        match operation:
            case "+" | "-":
                return self.sum([(first, 1), (last, 1 if operation == "+" else -1)])
            case "negative":
                return self.sum([(first, -1)])
            case "*" if first.is_number or last.is_number:
                factor, other = (first, last) if first.is_number else (last, first)
                return self.sum([(other, factor.constant)])
            case "*" if first is last:
                return self.apply("^", first, self.number(2))
            case "/" if last.is_number and last.constant:
                return self.sum([(first, 1 / last.constant)])
            case "/" if first is last or first is self.number(0):
                return self.number(float(first is last))
            case "^" if last.is_number and last.constant in (0, 1):
                return first if last.constant else self.number(1)
            case "abs" if first.positive:
                return first
            case "abs":
                return self.apply("maximum", first, self.apply("negative", first))
            case "maximum" | "minimum":
                order = self.apply(">" if operation == "maximum" else "<", first, last)
                return self.apply("where", order, first, last)
            case "where" if first.is_number or arguments[1] is last:
                return arguments[1] if first.constant else last
            case "step" if not first.continuous:
                return first
        return self._plain(operation, arguments)

    def _plain(self, operation: str, arguments: tuple[Term, ...]) -> Term:
        passed = arguments[1:] if operation == "where" else arguments
        smooth = operation == "where" or (operation in BUILT_IN and BUILT_IN[operation].slopes)
        positive = operation in _ALWAYS_POSITIVE or (operation == "^" and arguments[0].positive)
        positive |= operation in (*_KEEP_POSITIVE, "where") and all(a.positive for a in passed)
        continuous = bool(smooth) and any(argument.continuous for argument in passed)
        key = operation, *arguments
        return self._term(key, operation, *arguments, continuous=continuous, positive=positive)

    def given(self, terms: Iterable[Term], conditions: Mapping[Term, bool]) -> tuple[Term, ...]:
        """The terms where each condition is, or is not, other than zero."""
        new: dict[Term, Term] = {}
        for term in subterms(terms := list(terms), continuous_only=True):
            arguments = [new.get(argument, argument) for argument in term.arguments]
            if conditions.get(term) is False:
                new[term] = self.number(0)
            elif term in conditions and not term.continuous:  # not zero, even beyond this case
                new[term] = self.apply("where", term, term, self.number(1))
            elif not term.continuous or not arguments:
                new[term] = term
            elif term.operation == "where" and conditions.get(term.arguments[0]):
                new[term] = arguments[1]
            elif term.operation == "sum":
                new[term] = self.sum(zip(arguments, term.weights, strict=True), term.constant)
            else:
                new[term] = self.apply(term.operation, *arguments)
        return tuple(new[term] for term in terms)
