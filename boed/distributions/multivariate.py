"""Families whose draw is a vector, which runs along the last own axis."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from boed.arrays import Array, Shape, own_shape, product, varies
from boed.distributions.base import (
    LOG_ROOT_TWO_PI,
    ONE,
    Costs,
    Distribution,
    MatrixForm,
    Rule,
    Score,
    counting,
    finite,
    positive,
    within,
)
from boed.distributions.bounded import SMALLEST, log_gamma_quantile
from boed.distributions.continuous import Normal
from boed.distributions.discrete import Binomial, simplex_rules
from boed.distributions.quantiles import tabulated
from boed.distributions.stirling import is_huge, log_gamma_term, log_poisson
from boed.errors import InputError
from boed.formula.functions import common_shape

_TYPED_SHARES = 0.03  # by which shares rounded to two decimals may miss a sum of one


def _matrices(array: Array) -> Array:
    """Swap the last two own axes with the draw axes, as `numpy.linalg` wants; its own inverse."""
    return np.moveaxis(array, (-4, -3), (-2, -1))


def _apply(matrix: Array, vector: Array) -> Array:
    if matrix.ndim == 4 and vector.ndim == 3 and not varies(matrix):
        return np.tensordot(matrix[..., 0, 0], vector, axes=1)
    return np.einsum("...ijmn,...jmn->...imn", matrix, vector)


def _cholesky(matrices: Array) -> Array:
    """NaN for each matrix that is not positive definite."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        identity = np.eye(matrices.shape[-1])
        values = np.linalg.eigvalsh(np.nan_to_num(matrices))
        good = (values[..., 0] > 1e-14 * values[..., -1])[..., None, None]
        return np.where(good, np.linalg.cholesky(np.where(good, matrices, identity)), np.nan)


@dataclass(frozen=True, eq=False)
class MultivariateNormal(Distribution):
    """`root` is the Cholesky factor of the covariance, and `whitener` its inverse."""

    vector = True
    mean: Array
    root: Array
    whitener: Array

    @classmethod
    def from_covariance(cls, mean: Array, cov: Array) -> "MultivariateNormal":
        shape = own_shape(cov)
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise InputError(f"cov must be a square matrix, not of shape {list(shape)}")
        common_shape(own_shape(mean), shape[:-1])
        matrices = _matrices(cov)
        mirrored = np.isclose(matrices, matrices.swapaxes(-1, -2), rtol=1e-6, atol=0)
        root = np.where(mirrored.all(axis=(-1, -2), keepdims=True), _cholesky(matrices), np.nan)
        return cls(
            mean * np.ones((shape[-1], 1, 1)), _matrices(root), _matrices(np.linalg.inv(root))
        )

    @property
    def shape(self) -> Shape:
        return common_shape(own_shape(self.mean), own_shape(self.root)[:-1])

    def rules(self) -> list[Rule]:
        usable = np.isfinite(self.root)
        return [
            finite("mean", self.mean),
            Rule("cov", self.root, usable, "symmetric and positive definite"),
        ]

    def from_normal(self, z: Array) -> Array:
        return self.mean + _apply(self.root, z)

    def _log_scales(self) -> Array:
        return np.log(np.einsum("...iimn->...imn", self.root))

    def log_prob(self, x: Array) -> Array:
        residual, log_scales = self.coordinates(x)
        return (-0.5 * residual**2 - log_scales - LOG_ROOT_TWO_PI).sum(axis=-3)

    def matrix_form(self, x: Array) -> MatrixForm | None:
        if varies(self.root):
            return None
        centre = x[..., :1]
        standard = Normal(_apply(self.whitener, self.mean - centre), ONE)
        pairs = standard.matrix_form(_apply(self.whitener, x - centre))
        return [*pairs, (np.ones((*own_shape(x), 1, 1)), -self._log_scales())]

    def coordinates(self, x: Array) -> list[Array]:
        return [_apply(self.whitener, x - self.mean), self._log_scales()]

    def scores(self, x: Array) -> list[Score]:
        return [Score(-self.coordinates(x)[0], ONE), Score(-ONE, ONE)]


@dataclass(frozen=True, eq=False)
class LogDirichlet(Distribution):
    """The logs of the shares, which a small `alpha` puts far below the smallest double."""

    vector = True
    plain = False

    alpha: Array

    @property
    def costs(self) -> Costs:
        return Costs(*((1500, 40) if varies(self.alpha) else (40, 8)))

    def rules(self) -> list[Rule]:
        if not own_shape(self.alpha):
            raise InputError("alpha must be a list")
        return [positive("alpha", self.alpha)]

    def from_normal(self, z: Array) -> Array:
        parts = [
            tabulated(log_gamma_quantile, z[..., k, :, :], self.alpha[..., k, :, :])
            for k in range(self.alpha.shape[-3])
        ]
        return special.log_softmax(np.stack(parts, axis=-3), axis=-3)

    def log_prob(self, x: Array) -> Array:
        if not is_huge(self.alpha):
            return super().log_prob(x).sum(axis=-3)
        whole = self.alpha.sum(axis=-3)
        terms = log_gamma_term(self.alpha, x + np.log(whole)[..., None, :, :])
        return terms.sum(axis=-3) - log_gamma_term(whole, np.log(whole))

    def matrix_form(self, x: Array) -> MatrixForm | None:
        if is_huge(self.alpha):
            return None
        shared = special.gammaln(self.alpha.sum(axis=-3, keepdims=True)) / self.alpha.shape[-3]
        return [(x, self.alpha), (ONE, shared - special.gammaln(self.alpha))]


@dataclass(frozen=True, eq=False)
class Dirichlet(Distribution):
    vector = True
    plain = False

    base: LogDirichlet

    def unbounded(self) -> Distribution:
        return self.base

    def unbounded_value(self, x: Array) -> Array:
        return np.log(x)

    def rules(self) -> list[Rule]:
        return self.base.rules()

    def from_normal(self, z: Array) -> Array:
        return np.maximum(np.exp(self.base.from_normal(z)), SMALLEST)

    def log_prob(self, x: Array) -> Array:
        whole = x.sum(axis=-3, keepdims=True)
        logs = np.log(x / whole)
        inside = ((x > 0) & (np.abs(whole - 1) < _TYPED_SHARES)).all(axis=-3)
        return within(np.asarray(inside), self.base.log_prob(logs) - logs.sum(axis=-3))


@dataclass(frozen=True, eq=False)
class Multinomial(Distribution):
    """`n` has an axis of length 1 where `probs` has its categories."""

    discrete = True
    vector = True
    n: Array
    probs: Array

    @property
    def costs(self) -> Costs:
        return Costs(600, 15)

    def rules(self) -> list[Rule]:
        return [counting("n", self.n), *simplex_rules(self.probs)]

    def from_normal(self, z: Array) -> Array:
        tails = np.flip(np.cumsum(np.flip(self.probs, -3), axis=-3), -3)
        chances = np.clip(self.probs / np.maximum(tails, 1e-300), 0, 1)
        left, counts = self.n[..., 0, :, :], []
        for k in range(self.probs.shape[-3] - 1):
            counts.append(Binomial(left, chances[..., k, :, :]).from_normal(z[..., k, :, :]))
            left = left - counts[-1]
        return np.stack(np.broadcast_arrays(*counts, left), axis=-3)

    def _ways(self, x: Array) -> Array:
        """The log multinomial coefficient, shared out between the categories."""
        shared = special.gammaln(self.n + 1) / x.shape[-3]
        return np.where(self._possible(x), shared - special.gammaln(x + 1), -np.inf)

    def _possible(self, x: Array) -> Array:
        complete = np.abs(x.sum(axis=-3, keepdims=True) - self.n) <= 1e-15 * self.n
        return complete & (x >= 0) & (x == np.floor(x))

    def log_prob(self, x: Array) -> Array:
        if is_huge(self.n):
            terms = within(self._possible(x), log_poisson(x, self.n * self.probs))
            return terms.sum(axis=-3) - log_poisson(self.n, self.n)[..., 0, :, :]
        return (product(x, np.log(self.probs)) + self._ways(x)).sum(axis=-3)

    def matrix_form(self, x: Array) -> MatrixForm | None:
        if self.n.shape[-2] > 1 or is_huge(self.n):
            return None
        return [(x, np.log(self.probs)), (self._ways(x), ONE)]

    def coordinates(self, x: Array) -> list[Array]:
        return [np.log(np.maximum(self.probs, 1e-300))]

    def scores(self, x: Array) -> list[Score]:
        return [Score(x - self.n * self.probs, self.n * self.probs)]

    def largest(self) -> Array:
        return self.n
