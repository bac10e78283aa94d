"""Quantiles and tails that are fast, and keep their digits at both ends."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import special

from boed.arrays import Array
from boed.distributions.stirling import HUGE

_REACH, _KNOTS_PER_UNIT = 8, 128
_LEAST_LOOKED_UP = 64  # draws of one count distribution that repay a table of it
_UPPER_TAIL = 5.0  # sds past which a cdf has too few digits left


def by_tail(
    z: Array, lower: Callable[..., Array], upper: Callable[..., Array], *shape: Array
) -> Array:
    """From whichever tail keeps its digits: `lower(*shape, p)` or `upper(*shape, 1 - p)`."""
    z, *arguments = np.broadcast_arrays(z, *shape)
    result = np.empty(z.shape)
    tail = special.ndtr(-np.abs(z))
    for side, inverse in ((z <= 0, lower), (~(z <= 0), upper)):
        result[side] = inverse(*(argument[side] for argument in arguments), tail[side])
    return result


def tabulated(exact: Callable[..., Array], z: Array, *shape: Array) -> Array:
    """`exact(z, *shape)`, smooth in `z`, by cubic interpolation when the shape is one number."""
    if any(argument.size > 1 for argument in shape):
        return exact(z, *shape)
    table = _cubics(exact, tuple(argument.item() for argument in shape))
    if table is None:
        return exact(z, *shape)
    beyond = ~(np.abs(z) < _REACH)
    position = (np.where(beyond, 0, z) + _REACH) * _KNOTS_PER_UNIT
    cell = position.astype(np.intp)
    offset = position - cell
    result = table[0].take(cell)
    for coefficients in table[1:]:
        result *= offset
        result += coefficients.take(cell)
    if beyond.any():
        result[beyond] = exact(z[beyond], *(argument.ravel() for argument in shape))
    return result


@lru_cache(maxsize=256)
def _cubics(exact: Callable[..., Array], shape: tuple[float, ...]) -> Array | None:
    """For each cell, the cubic through its four nearest knots, highest power first."""
    knots = np.arange(-1, 2 * _REACH * _KNOTS_PER_UNIT + 3) / _KNOTS_PER_UNIT - _REACH
    values = exact(knots, *map(np.array, shape))
    if not np.isfinite(values).all() or np.abs(np.diff(values, 4)).max() > 1e-6:
        return None
    windows = np.lib.stride_tricks.sliding_window_view(values, 4)
    return np.linalg.solve(np.vander([-1.0, 0, 1, 2]), windows.T)


def beta_tail(a: Array, b: Array, x: Array, rest: Array) -> Array:
    """The regularised incomplete beta function. `rest` is `1 - x`, with all its digits."""
    tail = special.betainc(a, b, x)
    if (near_one := np.broadcast_to(rest < 1e-6, tail.shape)).any():
        some = (np.broadcast_to(array, tail.shape)[near_one] for array in (b, a, rest))
        tail[near_one] = special.betaincc(*some)
    return tail


def count_quantile(
    z: Array, cumulants: tuple[Array, Array, Array], tail: Callable[..., Array], *arguments: Array
) -> Array:
    """The least count whose cdf reaches Phi(z), searched outward from Cornish and Fisher's guess.

    `cumulants` are the mean, the variance, and the third over the variance.
    `tail(k, upper, *arguments)` is the chance of at most `k`, or of more.
    """
    if z.size > _LEAST_LOOKED_UP and all(argument.size == 1 for argument in arguments):
        ends = np.array([np.fmin.reduce(z, axis=None), np.fmax.reduce(z, axis=None)])
        least, most = count_quantile(ends, cumulants, tail, *arguments).ravel()
        if most - least < z.size / 4:  # one distribution, with fewer values than draws
            counts, scalars = np.arange(least, most), [a.ravel() for a in arguments]
            below, above = (special.ndtri(tail(counts, upper, *scalars)) for upper in (False, True))
            return least + np.searchsorted(np.where(below < 0, below, -above), z)
    mean, variance, skew = cumulants
    guess = mean + np.sqrt(variance) * z + skew * (z * z - 1) / 6
    nearly_normal = variance > HUGE * np.maximum(skew * skew, 1)
    shape = np.broadcast_shapes(guess.shape, *(a.shape for a in arguments))
    upper = z > _UPPER_TAIL
    level, upper, guess, nearly_normal, *flat = (
        np.broadcast_to(array, shape).ravel()
        for array in (special.ndtr(np.where(upper, -z, z)), upper, guess, nearly_normal, *arguments)
    )

    def reaches(k: Array, which: Array) -> Array:
        some = [array[which] for array in flat]
        short = tail(k, False, *some) < level[which]
        if (high := upper[which]).any():
            beyond = tail(k[high], True, *(array[high] for array in some))
            short[high] = beyond > level[which][high]
        return ~short

    probe = np.maximum(np.rint(guess), 0)
    searched = np.isfinite(probe) & ~nearly_normal
    below, reached = np.full(probe.size, -1.0), np.where(searched, np.inf, probe)
    active, stride = np.flatnonzero(searched), 1.0
    while active.size:
        at = probe[active]
        enough = reaches(at, active)
        low = below[active] = np.where(enough, below[active], at)
        high = reached[active] = np.where(enough, at, reached[active])
        middle = np.floor((low + high) / 2)
        probe[active] = np.where(
            enough, np.maximum(middle, high - stride), np.minimum(middle, low + stride)
        )
        active, stride = active[(high - low > 1) & (middle > low)], 2 * stride
    return reached.reshape(shape)
