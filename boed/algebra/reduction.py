"""The simplest terms that say exactly as much as some others.

Knowing `sigmoid(a)` is knowing `a`, and knowing `a + b` and `a - b` is knowing both. Undoing such
steps in symbols keeps the digits that a saturated or a lopsided formula would lose.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import partial

from boed.algebra.terms import CANCELLED, Algebra, Term, subterms
from boed.formula.functions import BUILT_IN

_MOST_DENOMINATOR = 10**4  # past this, any ratio is a fraction to within rounding
_MOST_PASSES = 8  # each can only expose one more layer; stopping early costs speed, not truth


def reduced(algebra: Algebra, terms: Iterable[Term]) -> list[Term]:
    current = list(terms)
    for _ in range(_MOST_PASSES):
        before, current = current, _eliminated(algebra, _stripped(algebra, current))
        if {*before} == {*current}:
            break
    return current


def _stripped(algebra: Algebra, terms: list[Term]) -> list[Term]:
    """Each in turn, without what the others give."""
    kept = dict.fromkeys(terms)
    for term in list(kept):
        if term in kept:
            del kept[term]
            if core := _core(algebra, term, kept):
                kept[core] = None
    return list(kept)


def _core(algebra: Algebra, term: Term, others: dict[Term, None]) -> Term | None:
    known: set[Term] = set()
    for part in subterms([term]):
        if part in others or (not part.source and known.issuperset(part.arguments)):
            known.add(part)
    while term not in known and term not in others:
        if (inner := _inner(algebra, term, known)) is term:
            return term
        term = inner
    return None


def _never_zero(term: Term) -> bool:
    """A smooth term that is not constant is zero with chance 0."""
    parts = subterms([term], continuous_only=True)
    smooth = all((p.continuous or p.is_number) and p.operation != "where" for p in parts)
    return term.positive or (smooth and term.continuous) or (term.is_number and term.constant != 0)


def _inner(algebra: Algebra, term: Term, known: set[Term]) -> Term:
    """A term from which this one is made by a one-to-one step, or else itself."""
    if term.operation == "sum":
        weights = {part: weight for part, weight in term.summands.items() if part not in known}
        least = min(weights.values(), key=abs)
        ratios = [weight / least for weight in weights.values()]
        discrete = not any(part.continuous for part in weights)
        return algebra.sum(zip(weights, _whole(ratios) if discrete else ratios, strict=True))
    if term.operation in BUILT_IN and BUILT_IN[term.operation].one_to_one:
        return term.arguments[0]
    if term.operation not in ("*", "/", "^"):
        return term
    left, right = term.arguments
    if term.operation == "^":
        if right.is_number:
            return algebra.apply("abs", left) if right.constant % 2 == 0 else left
        if left.is_number and left.positive and left.constant != 1:
            return right
        return left if right in known and _never_zero(right) and left.positive else term
    for factor, other in ((left, right), (right, left)):
        if factor in known and _never_zero(factor):
            return other
    if term.operation == "/" and len(top := left.summands) == 1 and {*top} == {*right.summands}:
        [(part, weight)] = top.items()  # (a x + b) / (c x + d)
        if weight * right.constant != left.constant * right.summands[part]:
            return part
    return term


def _whole(ratios: list[float]) -> list[float]:
    """As whole numbers if they are simple fractions, so that sums which are equal stay equal."""
    fractions = [Fraction(ratio).limit_denominator(_MOST_DENOMINATOR) for ratio in ratios]
    if not all(map(partial(math.isclose, rel_tol=CANCELLED), ratios, fractions)):
        return ratios
    multiple = math.lcm(*(fraction.denominator for fraction in fractions))
    return [float(f * multiple) for f in fractions] if multiple <= _MOST_DENOMINATOR else ratios


def _eliminated(algebra: Algebra, terms: list[Term]) -> list[Term]:
    """The continuous terms in reduced echelon form, as linear combinations of their summands."""
    rows: dict[Term, Term] = {}  # by pivot, which has weight 1 there and is in no other row
    users: dict[Term, dict[Term, None]] = {}  # for each summand, the pivots of rows that had it
    discrete = []
    for term in terms:
        if term.continuous:
            weights = term.summands
            term = algebra.sum([(term, 1), *((rows[p], -weights[p]) for p in weights if p in rows)])
        if not term.continuous:
            discrete += [] if term.is_number else [term]
            continue
        weights = term.summands
        pivot = max((p for p in weights if p.continuous), key=lambda p: abs(weights[p]))
        rows[pivot] = row = algebra.sum((p, w / weights[pivot]) for p, w in weights.items())
        changed = [*users.get(pivot, ())]
        for other in changed:
            weight = rows[other].summands.get(pivot, 0)
            rows[other] = algebra.sum([(rows[other], 1), (row, -weight)])
        for part in weights:
            users.setdefault(part, {}).update(dict.fromkeys([pivot, *changed]))
    return [*rows.values(), *discrete]
