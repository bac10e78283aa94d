"""Formulas as scalar terms, from which continuity, monotonicity and dependence can be read."""

from boed.algebra.evaluation import Program
from boed.algebra.expansion import Expansion
from boed.algebra.pieces import Piece, split
from boed.algebra.reduction import reduced
from boed.algebra.terms import Algebra, Term

__all__ = ["Algebra", "Expansion", "Piece", "Program", "Term", "reduced", "split"]
