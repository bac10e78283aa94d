"""Formulas as scalar terms, from which continuity, monotonicity and dependence can be read."""

from boed.algebra.evaluation import Program
from boed.algebra.expansion import Expansion
from boed.algebra.pieces import Piece, atom_labels, split
from boed.algebra.reduction import reduced
from boed.algebra.terms import Algebra, Term

__all__ = ["Algebra", "Expansion", "Piece", "Program", "Term", "atom_labels", "reduced", "split"]
