"""The log-likelihood of every outcome under every draw of a pool, a tile at a time.

For an exponential family it is one matrix product of outcome features and draw features, so the
model runs N + M times rather than N x M. The product is formed in the cheapest precision whose
rounding is provably small; what has no such form, or would round badly, is computed directly.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from boed.arrays import CACHED_ELEMENTS, Array, own_shape, pick, product, spans, total
from boed.distributions.base import ONE, MatrixForm
from boed.evidence.experiment import log_density
from boed.evidence.meter import Meter
from boed.model.readings import Factor

_ROUNDING = 0.02  # nats, for the worst pair; those that carry weight err far less, and either way
_FLOOR = -80.0  # exp of this is lost in any sum, yet is no slow subnormal number
_HEADROOM = 60.0  # above the peak so far, before a tile must be shifted again
_TILE_OUTCOMES = 256
BLOCK = 16  # outcomes that no tile cuts apart, where their number allows


class Tile(NamedTuple):
    """`values[m, n] + shift[n]` is draw m's log weight plus its log-likelihood of outcome n."""

    draws: slice
    outcomes: slice
    values: Array
    shift: Array


@dataclass(frozen=True, eq=False)
class _Product:
    """log-likelihood = draws.T @ outcomes + offset, with shapes `(k, m)`, `(k, n)` and `(n,)`.

    The last feature is spare: it is 1 for every draw, so it can shift each outcome for free.
    """

    draws: Array
    outcomes: Array
    offset: Array

    @classmethod
    def of(cls, pairs: MatrixForm, log_weight: Array, n_outer: int) -> "_Product":
        count = len(log_weight)
        by_draw, offset = log_weight.copy(), np.zeros(n_outer)
        left, right = [], []
        for feature, argument in pairs:
            shape = np.broadcast_shapes(own_shape(feature), own_shape(argument))
            if argument.shape[-2] == 1:
                offset += total(product(feature, argument))[0]
            elif feature.shape[-1] == 1:
                by_draw += total(argument if feature is ONE else product(feature, argument))[:, 0]
            else:
                if not own_shape(argument):
                    feature, shape = total(feature), ()
                left.append(np.broadcast_to(argument, (*shape, count, 1)).reshape(-1, count))
                right.append(np.broadcast_to(feature, (*shape, 1, n_outer)).reshape(-1, n_outer))
        middle = np.sort(by_draw[:15])[min(count, 15) // 2]
        draws = np.concatenate([*left, (by_draw - middle)[None], np.ones((1, count))])
        outcomes = np.concatenate([*right, np.ones((1, n_outer)), np.zeros((1, n_outer))])
        # A count that is always 0 must not meet the log of a rate of 0.
        draws[:-1][~outcomes[:-1].any(axis=1)] = 0
        return cls(draws, outcomes, offset + middle)

    def magnitude(self) -> Array:
        """For each outcome, a bound on the sum of absolute products, which rounding scales with."""
        return np.maximum(self.draws.max(axis=1), -self.draws.min(axis=1)) @ np.abs(self.outcomes)


def tiles(
    factors: list[Factor],
    following: Callable[[slice], list[Factor]] | None,
    log_weight: Array,
    peak: Array,
    edges: list[int],
    meter: Meter,
    exact: bool = False,
) -> Iterator[Tile]:
    """`factors` are at a column of draws; `following` gives those that use earlier outcomes.

    `edges` cut the draws into runs, each of which meets its own equal share of the outcomes.
    Tiles come less each outcome's `peak`, where that is finite. The caller may raise it between
    tiles. A tile's memory is reused for the next. An `exact` sum has no sampling error to hide
    rounding, so it is never in single precision.
    """
    n_outer, count = len(peak), len(log_weight)
    forms = [distribution.matrix_form(value) for distribution, value in factors]
    matrix = _Product.of([pair for form in forms if form for pair in form], log_weight, n_outer)
    direct = [factor for factor, form in zip(factors, forms, strict=True) if not form]
    magnitude = matrix.magnitude()
    if not magnitude.max() * np.finfo(float).eps < _ROUNDING / 100:
        matrix, direct = _Product.of([], log_weight, n_outer), factors
    width = sum(math.prod(own_shape(value)) for _, value in direct) + 8 * bool(following)
    single = not (width or exact) and magnitude.max() * np.finfo(np.float32).eps < _ROUNDING
    draws = matrix.draws.astype(np.float32 if single else float, copy=False)
    each = n_outer // (len(edges) - 1)
    pair_cost = (0.45 + len(draws) / 64) * (2 - single) + 3 * width
    meter.add(count * each * pair_cost + 4 * count * len(draws) + 1.5e5 + 4e4 * len(edges))
    columns, unit = min(each, _TILE_OUTCOMES if width < 64 else BLOCK), math.gcd(each, BLOCK)
    rows = min(max(CACHED_ELEMENTS // (columns * (width or 2 - single)), 8), count)
    memory, outcomes = np.empty(rows * columns, draws.dtype), matrix.outcomes.astype(draws.dtype)
    for copy, (first, last) in enumerate(itertools.pairwise(edges)):
        for blocks in spans(each // unit if last > first else 0, columns // unit):
            part = slice(copy * each + blocks.start * unit, copy * each + blocks.stop * unit)
            features, offset = outcomes[:, part], matrix.offset[part]
            rest = [(law, pick(value, part)) for law, value in direct]
            rest += following(part) if following else []
            shifted = None
            for some in spans(last - first, rows, first):
                if shifted is None or (shifted != peak[part]).any():
                    shifted = peak[part].copy()
                    features[-1] = np.where(np.isfinite(shifted + offset), offset - shifted, 0)
                    shift = offset - features[-1]
                values = memory[: (some.stop - some.start) * len(offset)].reshape(-1, len(offset))
                np.matmul(draws[:, some].T, features, out=values)
                if rest:
                    values += log_density((law.rows(some), value) for law, value in rest)
                yield Tile(some, part, values, shift)


class Sums:
    """Running sums over a pool, for each outcome, relative to `peak`: one of its larger terms."""

    def __init__(self, n_outer: int) -> None:
        self.peak = np.full(n_outer, -np.inf)
        self.mass, self.weighted = np.zeros((2, n_outer))

    def add(self, tile: Tile, log_weight: Array | None = None) -> tuple[Array, Array]:
        """Given the draws' `log_weight`, also sums the log-likelihoods under the posterior.

        Returns the tile's terms, and what they added to each outcome's `mass`.
        """
        _, part, values, shift = tile
        peak = self.peak[part]
        if peak.min() == -np.inf or values.max() > _HEADROOM:
            shift = self._raise_peak(tile)
        values.clip(_FLOOR, _HEADROOM, out=values)
        scale = np.exp(shift - peak)
        scale[peak == -np.inf] = 0
        if log_weight is None:
            terms = np.exp(values, out=values)
            mass = _ones(len(values), values.dtype) @ terms
        else:
            terms = np.exp(values)
            mass = _ones(len(values), values.dtype) @ terms
            of_weights = log_weight.astype(values.dtype) @ terms
            logs = np.einsum("mn,mn->n", terms, values)
            self.weighted[part] += scale * (mass * shift + logs - of_weights)
        added = scale * mass
        self.mass[part] += added
        return terms, added

    def _raise_peak(self, tile: Tile) -> Array:
        """To the tile's largest terms, which its values are then less; gives their new shift."""
        _, part, values, shift = tile
        peak = self.peak[part]
        raised = np.maximum(peak, values.max(axis=0) + shift)
        unseen = raised == -np.inf
        change = (raised - shift).astype(values.dtype)
        change[unseen] = 0
        values -= change
        if peak.max() > -np.inf:
            kept = np.where(unseen, 0, np.exp(peak - raised))
            self.mass[part] *= kept
            self.weighted[part] *= kept
        peak[:] = raised
        return shift + change

    @property
    def log_evidence(self) -> Array:
        return self.peak + np.log(self.mass)

    @property
    def mean_log_likelihood(self) -> Array:
        """Under each outcome's posterior on the pool."""
        return self.weighted / self.mass


@lru_cache(maxsize=32)
def _ones(count: int, dtype: np.dtype) -> Array:
    return np.ones(count, dtype)
