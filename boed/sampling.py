"""Seeds and scrambled Sobol points. Every random number in boed comes from here."""

import math
import zlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special
from scipy.stats import qmc

from boed.arrays import Array

_BITS = 30
_CELL = 2.0**-_BITS
_SOBOL_DIMENSIONS = 512  # later coordinates gain nothing from Sobol points, and cost more
_REMEMBERED_ELEMENTS = 2**19
_EDGE = 5.6  # widened draws stop here; the prior has 2e-8 of its mass beyond


@dataclass(frozen=True)
class Seed:
    """A random stream, named by the user's seed and the purposes that it was spawned for."""

    root: int
    path: tuple[int, ...] = ()

    def spawn(self, *purposes: str | int) -> "Seed":
        steps = (zlib.crc32(p.encode()) if isinstance(p, str) else int(p) for p in purposes)
        return Seed(self.root, (*self.path, *steps))

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.root, spawn_key=self.path))


def uniforms(seed: Seed, dimension: int, count: int) -> Array:
    """Scrambled Sobol points in the open unit cube, `(dimension, count)`.

    The scramble depends on the dimension, which is therefore rounded up: designs with similar
    numbers of readings then share their parameter draws.
    """
    generator = seed.generator()
    engine = qmc.Sobol(min(8 * (dimension // 8 + 1), _SOBOL_DIMENSIONS), bits=_BITS, rng=generator)
    points = engine.random_base2(math.ceil(math.log2(count)))[:count, :dimension].T
    if dimension > _SOBOL_DIMENSIONS:
        rest = generator.integers(2**_BITS, size=(dimension - _SOBOL_DIMENSIONS, count))
        points = np.concatenate([points, rest * _CELL])
    return np.ascontiguousarray(points) + _CELL / 2


def normals(seed: Seed, dimension: int, count: int) -> Array:
    """Scrambled Sobol points with standard normal margins, `(dimension, count)`. Read-only."""
    small = dimension * count <= _REMEMBERED_ELEMENTS
    return (_remembered_normals if small else _normals)(seed, dimension, count)


def _normals(seed: Seed, dimension: int, count: int) -> Array:
    points = special.ndtri(uniforms(seed, dimension, count))
    points.flags.writeable = False
    return points


# Designs compared on common random numbers ask for the same points again and again.
_remembered_normals = lru_cache(maxsize=40)(_normals)


def net_through(points: Array, count: int) -> Array:
    """For each normal point in `(dimension, n)`, a Sobol set `(dimension, count, n)` that has it.

    A Sobol net is a group under exclusive-or, so shifting it onto a random point gives a set in
    which that point is an ordinary member. Adding the point to a finished set would not.
    """
    cells = np.minimum(special.ndtr(points) / _CELL, 2**_BITS - 1).astype(np.int32)
    shifted = _net(len(points), count)[:, :, None] ^ cells[:, None, :]
    members = special.ndtri((shifted + 0.5) * _CELL)
    members[:, 0] = points
    return members


@lru_cache(maxsize=16)
def _net(dimension: int, count: int) -> Array:
    cells = (uniforms(Seed(0), dimension, count) / _CELL).astype(np.int32)
    return cells ^ cells[:, :1]


def widen(points: Array, cost: float) -> tuple[Array, Array]:
    """Spread normal points `(dimension, n)` into the tails; return them and their log weights.

    `cost` is the weights' second moment, so each coordinate is widened less as there are more.
    """
    if not len(points) or cost <= 1:
        return points, np.zeros(points.shape[1])
    moment = cost ** (1 / len(points))
    scale = min(math.sqrt(moment**2 + moment * math.sqrt(moment**2 - 1)), 1.5 * cost)
    kept = special.erf(_EDGE / scale / math.sqrt(2))
    standard = special.ndtri(0.5 + kept * (special.ndtr(points) - 0.5))
    squares = np.square(standard).sum(axis=0)
    return scale * standard, (1 - scale**2) / 2 * squares + len(points) * math.log(scale * kept)
