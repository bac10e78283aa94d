"""The gamma and beta distributions that have a given 90% range."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import scipy
from scipy import special

from boed.arrays import Array, varies
from boed.distributions.bounded import Beta, Gamma
from boed.errors import InputError


def gamma_from_range(*, q05: Array, q95: Array) -> Gamma:
    _check(q05, q95, np.inf, "0 < q05 < q95")
    return Gamma.of(*np.vectorize(_gamma_arguments)(q05, q95))


def beta_from_range(*, q05: Array, q95: Array) -> Beta:
    _check(q05, q95, 1, "0 < q05 < q95 < 1")
    return Beta.of(*np.vectorize(_beta_arguments)(q05, q95))


def _check(q05: Array, q95: Array, top: float, demand: str) -> None:
    if varies(q05) or varies(q95):
        raise InputError("q05 and q95 of a gamma or beta cannot depend on parameters")
    if not (q05.size and q95.size and ((q05 > 0) & (q95 > q05) & (q95 < top)).all()):
        raise InputError(f"the range needs {demand}")


def _log_root(excess: Callable[[float], float], low: float, high: float) -> float:
    try:
        return float(np.exp(scipy.optimize.brentq(excess, low, high)))
    except ValueError:
        raise InputError("the range from q05 to q95 is too narrow or too wide to fit") from None


@lru_cache(maxsize=4096)
def _gamma_arguments(q05: float, q95: float) -> tuple[float, float]:
    def excess(log_shape: float) -> float:
        low, high = special.gammaincinv(np.exp(log_shape), [0.05, 0.95])
        return np.log(high / low) - np.log(q95 / q05)

    shape = _log_root(excess, -5, 30)
    return shape, special.gammaincinv(shape, 0.95) / q95


@lru_cache(maxsize=4096)
def _beta_arguments(q05: float, q95: float) -> tuple[float, float]:
    def matching_b(a: float) -> float:
        return _log_root(lambda log_b: special.betainc(a, np.exp(log_b), q95) - 0.95, -30, 60)

    def excess(log_a: float) -> float:
        return special.betainc(np.exp(log_a), matching_b(np.exp(log_a)), q05) - 0.05

    a = _log_root(excess, -8, 22)
    return a, matching_b(a)
