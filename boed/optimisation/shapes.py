"""A few shape parameters that stand for a large design, where Bayesian optimisation can work."""

import numpy as np

from boed import sampling
from boed.arrays import Array
from boed.optimisation.space import Space
from boed.sampling import Seed

_SMALL = 8


class Shapes:
    """A schedule is a few knots joined by lines; a set of points, a centre and a spread."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.whole = space.free.sum() <= _SMALL
        arrays = sum(variable.low.size > 2 for variable in space.variables)
        self.knots = 5 if arrays <= 1 else 3
        self.counts = [self._count(variable.shape) for variable in space.variables]
        self.dimension = sum(self.counts)

    def _count(self, shape: tuple[int, ...]) -> int:
        size = int(np.prod(shape))
        if self.whole or size <= self.knots:
            return size
        return self.knots if size == max(shape) else 2 * (shape[-1] if shape[-1] <= 3 else 1)

    def expand(self, small: Array) -> Array:
        """From the small unit cube to the design's."""
        parts, by_variable = [], np.split(small, np.cumsum(self.counts)[:-1])
        for variable, values in zip(self.space.variables, by_variable, strict=True):
            size = variable.low.size
            if self.whole or size <= self.knots:
                parts.append(values)
            elif size == max(variable.shape):
                knots = values if variable.total is not None else np.sort(values)
                places = np.linspace(0, 1, len(knots))
                parts.append(np.interp(np.linspace(0, 1, size), places, knots))
            else:
                width = variable.shape[-1]
                pattern = sampling.normals(Seed(0), width, size // width).T
                centre, spread = values.reshape(2, -1)
                parts.append(np.clip(centre + spread**2 * pattern, 0, 1).ravel())
        return np.concatenate(parts)
