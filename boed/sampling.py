"""Seeds and scrambled Sobol points. Every random number in boed comes from here."""

import math
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy import special

from boed.arrays import Array

# Joe and Kuo's (2008) numbers, from SciPy. Importing `scipy.stats` for them would take longer than
# most estimates do.
_DIRECTIONS = Path(__file__).with_name("sobol_directions.npy")
_CELL = 2.0**-32
_SOBOL_DIMENSIONS = 512  # later coordinates gain nothing from Sobol points, and cost more
_MOST_COPIES = 64
_REMEMBERED_ELEMENTS = 2**19
_EDGE = 5.6  # widened draws stop here; the prior has 2e-8 of its mass beyond


@dataclass(frozen=True)
class Seed:
    """A random stream, named by the user's seed and the purposes that it was spawned for.

    `copies` numbers the replicates that it stands for. Their Sobol points come side by side, and
    each one's are the same whatever others it comes with.
    """

    root: int
    path: tuple[int, ...] = ()
    copies: range = range(1)

    def spawn(self, *purposes: str | int) -> "Seed":
        steps = (zlib.crc32(p.encode()) if isinstance(p, str) else int(p) for p in purposes)
        return Seed(self.root, (*self.path, *steps), self.copies)

    def stacks(self, numbers: range, height: int) -> list["Seed"]:
        """Seeds for the replicates with these numbers, `height` at a time."""
        starts = range(0, len(numbers), height)
        return [Seed(self.root, self.path, numbers[k : k + height]) for k in starts]

    def generator(self) -> np.random.Generator:
        key = (*self.path, self.copies.start)
        return np.random.default_rng(np.random.SeedSequence(self.root, spawn_key=key))


def uniforms(seed: Seed, dimension: int, count: int) -> Array:
    """Scrambled Sobol points in the open unit cube, `(dimension, copies * count)`.

    SciPy's scrambling takes longer than a small estimate, and gives replicates heavy tails. This
    is Owen's nested scramble by hashing (Laine and Karras 2011; Burley 2020): multiplying by an
    even number changes each bit by the lower bits alone, so it runs on bit-reversed points.
    A coordinate's scramble does not depend on how many coordinates there are.
    """
    sobol = min(dimension, _SOBOL_DIMENSIONS)
    bits = np.random.PCG64(np.random.SeedSequence(seed.root, spawn_key=seed.path))
    keys = bits.random_raw((sobol, _MOST_COPIES, 2)).view(np.uint32)[:, seed.copies]
    first, offset, factor, last = np.moveaxis(keys, 2, 0)[..., None]
    cells = _mirrored_net(sobol, math.ceil(math.log2(count)))[:, None, :count] ^ first
    cells ^= cells * np.uint32(0x3D20ADEA)
    cells += offset
    cells *= factor | np.uint32(1)
    cells ^= cells * np.uint32(0x05526C56)
    cells ^= cells * np.uint32(0x53A22864)
    cells = (_mirrored(cells) ^ last).reshape(sobol, len(seed.copies) * count)
    if dimension > sobol:
        generator, shape = seed.spawn("rest").generator(), (dimension - sobol, cells.shape[1])
        cells = np.concatenate([cells, generator.integers(2**32, size=shape, dtype=np.uint32)])
    return (cells + 0.5) * _CELL


def _mirrored(cells: Array) -> Array:
    """Each 32-bit word with its bits in reverse order."""
    cells = cells.byteswap()
    for shift, mask in ((4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)):
        cells = ((cells >> shift) & mask) | ((cells & mask) << shift)
    return cells


@lru_cache(maxsize=12)
def _mirrored_net(dimension: int, exponent: int) -> Array:
    """The first 2**exponent Sobol points, as SciPy gives them, in Gray-code order."""
    net = np.zeros((dimension, 1), np.uint32)
    for direction in _mirrored(np.load(_DIRECTIONS)[:dimension, :exponent]).T:
        net = np.hstack([net, net[:, ::-1] ^ direction[:, None]])
    return net


def normals(seed: Seed, dimension: int, count: int) -> Array:
    """Scrambled Sobol points with standard normal margins, laid out as `uniforms`. Read-only."""
    small = dimension * count * len(seed.copies) <= _REMEMBERED_ELEMENTS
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
    cells = np.minimum(special.ndtr(points) / _CELL, 2**32 - 1).astype(np.uint32)
    net = (uniforms(Seed(0), len(points), count) / _CELL).astype(np.uint32)
    members = special.ndtri((((net ^ net[:, :1])[:, :, None] ^ cells[:, None, :]) + 0.5) * _CELL)
    members[:, 0] = points
    return members


def widen(points: Array, cost: float) -> tuple[Array, Array]:
    """Spread normal points `(dimension, n)` into the tails; return them and their log weights.

    `cost` is the weights' second moment, so each coordinate is widened less as there are more.
    """
    if not len(points) or cost <= 1:
        return points, np.zeros(points.shape[1])
    moment = cost ** (1 / len(points))
    scale = min(math.sqrt(moment**2 + moment * math.sqrt(moment**2 - 1)), 1.5 * cost)
    squares = np.einsum("dn,dn->n", points, points)
    log_weight = (1 - scale**2) / 2 * squares + len(points) * math.log(scale)
    return (scale * points).clip(-_EDGE, _EDGE), log_weight
