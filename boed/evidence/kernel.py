"""The log-likelihood of every outcome under every draw of a pool, a tile at a time.

For an exponential family it is one matrix product of outcome features and draw features, so the
model runs N + M times rather than N x M. The product is formed in the cheapest precision whose
rounding is provably small; what has no such form, or would round badly, is computed directly.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from boed.arrays import CACHED_ELEMENTS, Array, own_shape, pick, spans, total
from boed.distributions.base import MatrixForm
from boed.evidence.experiment import log_density
from boed.evidence.meter import Meter
from boed.model.readings import Factor

_ROUNDING = 2e-3  # nats, as a worst case; typical errors are far smaller and average out
_FLOOR = -80.0  # exp of this is lost in any sum, yet is no slow subnormal number
_TILE_OUTCOMES = 256


@dataclass(frozen=True, eq=False)
class _Product:
    """log-likelihood = draws @ outcomes + offset, with shapes `(m, k)`, `(k, n)` and `(n,)`."""

    draws: Array
    outcomes: Array
    offset: Array

    @classmethod
    def of(cls, pairs: MatrixForm, log_weight: Array, n_outer: int) -> "_Product":
        count = len(log_weight)
        own, offset = log_weight.copy(), np.zeros(n_outer)
        left, right = [], []
        for feature, argument in pairs:
            shape = np.broadcast_shapes(own_shape(feature), own_shape(argument))
            if argument.shape[-2] == 1:
                offset += total(np.where(feature == 0, 0, feature * argument))[0]
            elif feature.shape[-1] == 1:
                own += total(np.where(feature == 0, 0, feature * argument))[:, 0]
            else:
                if not own_shape(argument):
                    feature, shape = total(feature), ()
                left.append(np.broadcast_to(argument, (*shape, count, 1)).reshape(-1, count))
                right.append(np.broadcast_to(feature, (*shape, 1, n_outer)).reshape(-1, n_outer))
        middle = np.median(own[:15])
        draws = np.concatenate([*left, (own - middle)[None]])
        outcomes = np.concatenate([*right, np.ones((1, n_outer))])
        unused = ~outcomes.any(axis=1)  # such as a count that is always 0, at a rate of 0
        draws[unused] = 0
        return cls(draws.T, outcomes, offset + middle)

    def magnitude(self) -> Array:
        """For each outcome, a bound on the sum of absolute products, which rounding scales with."""
        return np.abs(self.draws).max(axis=0) @ np.abs(self.outcomes)


def tiles(
    factors: list[Factor],
    following: Callable[[slice], list[Factor]] | None,
    log_weight: Array,
    n_outer: int,
    meter: Meter,
) -> Iterator[tuple[slice, slice, Array, Array]]:
    """Yield (draws, outcomes, tile, offset): the weighted log-likelihood is `tile + offset`.

    `factors` are at a column of draws. `following` gives those that use earlier outcomes.
    """
    forms = [distribution.matrix_form(value) for distribution, value in factors]
    product = _Product.of([pair for form in forms if form for pair in form], log_weight, n_outer)
    direct = [factor for factor, form in zip(factors, forms, strict=True) if not form]
    magnitude = product.magnitude()
    if not (magnitude.max() * np.finfo(float).eps < _ROUNDING / 100):
        product, direct = _Product.of([], log_weight, n_outer), factors
        magnitude = product.magnitude()
    width = sum(math.prod(own_shape(value)) for _, value in direct) + 8 * bool(following)
    single = not width and magnitude.max() * np.finfo(np.float32).eps < _ROUNDING
    draws, outcomes = (np.ascontiguousarray(a, np.float32 if single else float) for a in (product.draws, product.outcomes))
    meter.add(len(draws) * n_outer * ((0.7 + len(outcomes) / 80) * (2 - single) + 3 * width) + 2e5)
    columns = min(n_outer, _TILE_OUTCOMES if width < 64 else 16)
    rows = (1 + single) * CACHED_ELEMENTS // (2 * columns) if not width else CACHED_ELEMENTS // (columns * width)
    for part in spans(n_outer, columns):
        features, offset = np.ascontiguousarray(outcomes[:, part]), product.offset[part]
        own = [(d, pick(value, part)) for d, value in direct] + (following(part) if following else [])
        for some in spans(len(draws), max(rows, 8)):
            tile = draws[some] @ features
            if own:
                tile += log_density((d.rows(some), value) for d, value in own)
            yield some, part, tile, offset


@dataclass(frozen=True, eq=False)
class Sums:
    """Running sums over the pool, for each outcome, relative to its largest term so far.

    `moments` holds the sums of the terms, and of the terms times their log-likelihoods.
    """

    peak: Array
    moments: Array

    @classmethod
    def empty(cls, n_outer: int) -> "Sums":
        return cls(np.full(n_outer, -1e300), np.zeros((2, n_outer)))

    def add(self, part: slice, tile: Array, offset: Array, log_weight: Array | None) -> None:
        """Consumes `tile`. Given the draws' `log_weight`, also sums the weighted log-likelihood."""
        top = tile.max(axis=0)
        tile -= np.maximum(top, -1e30 if tile.dtype == np.float32 else -1e300)
        np.maximum(tile, _FLOOR, out=tile)
        top = top + offset
        peak = np.maximum(self.peak[part], top)
        old, new = np.exp(self.peak[part] - peak), np.exp(top - peak)
        mass, weighted = self.moments[:, part]
        if log_weight is None:
            own = np.ones(len(tile), tile.dtype) @ np.exp(tile, out=tile)
        else:
            terms = np.exp(tile)
            own, of_weights = np.array([np.ones(len(tile)), log_weight], tile.dtype) @ terms
            logs = np.einsum("mn,mn->n", terms, tile) - of_weights + own * np.maximum(top, -1e300)
            weighted *= old
            weighted += new * np.where(new > 0, logs, 0)
        mass *= old
        mass += new * own
        self.peak[part] = peak

    @property
    def log_evidence(self) -> Array:
        return self.peak + np.log(self.moments[0])

    @property
    def mean_log_likelihood(self) -> Array:
        """Under each outcome's posterior on the pool."""
        return self.moments[1] / self.moments[0]

    @property
    def effective_size(self) -> Array:
        """The sum over the largest term: a cautious count of the draws that matter."""
        return self.moments[0]
