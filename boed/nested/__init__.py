"""General nested expectations, E f(y, E[phi(y, z) | y]), to any depth."""

from boed.nested.allocation import allocate
from boed.nested.expectation import Level, NestedEstimate, expectation

__all__ = ["Level", "NestedEstimate", "allocate", "expectation"]
