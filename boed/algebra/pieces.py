"""Cutting terms at their kinks and steps, into pieces on each of which they are smooth."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from boed.algebra.terms import Algebra, Term, subterms
from boed.arrays import Array
from boed.errors import InputError

_MOST_PIECES = 32  # each is one more integral for every simulated outcome
_SWITCHES = {"where": slice(1), "*": slice(2), "/": slice(1), "^": slice(1, 2)}


@dataclass(frozen=True, eq=False)
class Piece:
    """Where each condition is, or is not, other than zero, the terms are `terms`."""

    conditions: Mapping[Term, bool]
    terms: tuple[Term, ...]

    def holds(self, values: Mapping[Term, Array]) -> Array:
        tests = ((values[term] != 0) == holds for term, holds in self.conditions.items())
        return functools.reduce(np.logical_and, tests, np.ones((1, 1), bool))


def split(algebra: Algebra, terms: Sequence[Term]) -> list[Piece]:
    """With too many kinks, as the largest of many values has, only the flat parts are cut off."""
    for cut in (_at_kinks(algebra, Piece({}, tuple(terms))), _at_flats(algebra, terms)):
        if len(pieces := list(itertools.islice(cut, _MOST_PIECES + 1))) <= _MOST_PIECES:
            return pieces
    raise InputError(
        f"the targets' kinks and steps make more than {_MOST_PIECES} cases; name fewer of them,"
        " or describe them as a future measurement with predict"
    )


def atom_labels(algebra: Algebra, terms: Sequence[Term], flat: Sequence[Piece]) -> list[Term]:
    """Discrete terms that say whether a draw lies in a flat piece, and then give its values."""
    inside = zero = algebra.number(0)
    for piece in flat:
        tests = (
            algebra.apply("!=" if holds else "==", c, zero) for c, holds in piece.conditions.items()
        )
        every = functools.reduce(functools.partial(algebra.apply, "and"), tests, algebra.number(1))
        inside = algebra.apply("or", inside, every)
    return [
        inside,
        *(algebra.apply("where", inside, algebra.apply("step", t), zero) for t in terms),
    ]


def _switches(term: Term) -> tuple[Term, ...]:
    """The arguments whose being zero changes a continuous term's form."""
    return term.arguments[_SWITCHES.get(term.operation, slice(0))] if term.continuous else ()


def _kink(piece: Piece) -> Term | None:
    """The outermost condition, or discrete factor that may be zero, that is still open."""
    for term in reversed(subterms(piece.terms, continuous_only=True)):
        for part in _switches(term):
            if (part.may_vanish or term.operation == "where") and part not in piece.conditions:
                return part
    return None


def _at_kinks(algebra: Algebra, whole: Piece) -> Iterator[Piece]:
    pending = [whole]
    while pending:
        piece = pending.pop()
        if len(pending) > _MOST_PIECES or (kink := _kink(piece)) is None:
            yield piece
            continue
        for holds in (False, True):
            conditions = {**piece.conditions, kink: holds}
            pending.append(Piece(conditions, algebra.given(piece.terms, conditions)))


def _may_be_flat(term: Term) -> bool:
    for part in subterms([term], continuous_only=True):
        if part.continuous and part.operation == "where":
            if not all(branch.continuous for branch in part.arguments[1:]):
                return True
        elif any(switch.may_vanish for switch in _switches(part)):
            return True
    return False


def _at_flats(algebra: Algebra, terms: Sequence[Term]) -> Iterator[Piece]:
    doubtful = [term for term in terms if _may_be_flat(term)]
    for moving in itertools.product((True, False), repeat=len(doubtful)):
        cases = dict(zip(doubtful, moving, strict=True))
        yield Piece(
            {algebra.apply("moves", term): moves for term, moves in cases.items()},
            tuple(term if cases.get(term, True) else algebra.apply("step", term) for term in terms),
        )
