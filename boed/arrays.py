"""The one array layout of the model: a value's own axes, then an inner and an outer draw axis.

A value of shape `s` is stored with shape `(*s, n_inner, n_outer)`, and a draw axis along which it
does not vary has length 1. With the draw axes last, NumPy's broadcasting is the formula
language's broadcasting, and its inner loops run over draws, which are long.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

CACHED_ELEMENTS = 2**17  # arrays of this size stay in a core's cache


def lift(value: ArrayLike) -> Array:
    """A plain value with draw axes of length 1. Numbers become floats."""
    array = np.asarray(value)
    if array.dtype.kind in "iu":
        array = array.astype(float)
    return array[..., None, None]


def own_shape(array: Array) -> Shape:
    return array.shape[:-2]


def varies(array: Array) -> bool:
    """Whether the value may differ between draws."""
    return array.shape[-2:] != (1, 1)


def total(array: Array) -> Array:
    """Sum over a value's own axes, which leaves `(n_inner, n_outer)`."""
    return array.sum(axis=tuple(range(array.ndim - 2))) if array.ndim > 2 else array


def pick(array: Array, outer: Array | slice) -> Array:
    """Some of the outer draws."""
    return array if array.shape[-1] == 1 else array[..., outer]


def spans(count: int, most: int, first: int = 0) -> Iterator[slice]:
    """Cut `count` positions, from `first` on, into near-equal slices of at most `most`."""
    length = math.ceil(count / math.ceil(count / max(most, 1))) if count else 1
    end = first + count
    return (slice(start, min(start + length, end)) for start in range(first, end, length))


def log_sum_exp(values: Array, axis: int = 0) -> Array:
    """Like SciPy's `logsumexp`, at a tenth of its overhead. An all-`-inf` sum is `-inf`."""
    peak = values.max(axis=axis, keepdims=True)
    peak[~np.isfinite(peak)] = 0
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - peak).sum(axis=axis)) + peak.squeeze(axis)


def shares(log_weights: Array, axis: int = 0) -> Array:
    """Weights that sum to one along `axis`, or zeros where every weight is zero."""
    peak = log_weights.max(axis=axis, keepdims=True)
    weights = np.exp(log_weights - np.where(np.isfinite(peak), peak, 0))
    return weights / np.maximum(weights.sum(axis=axis, keepdims=True), 1)


def product(factor: Array, log_term: Array) -> Array:
    """`factor * log_term`, where a zero factor wins over an infinite or undefined term."""
    result = factor * log_term
    if not np.isfinite(log_term).all():
        result = np.where(factor == 0, 0.0, result)
    return result
