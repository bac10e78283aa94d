"""The one place that uses scikit-optimize: a Gaussian process and its expected improvement.

Its `Optimizer` is passed over: that takes no noise for each point, cannot keep its proposals
feasible, and refits the kernel at every step, which costs more than an estimate of the EIG.
"""

import warnings
from typing import Any

import numpy as np

from boed.arrays import Array

_MOST_POINTS = 120


class Surrogate:
    def __init__(self, dimension: int) -> None:
        from skopt.learning.gaussian_process.kernels import ConstantKernel, Matern

        self.kernel = ConstantKernel(1.0, (0.05, 50)) * Matern(
            np.full(dimension, 0.4), (0.03, 10), nu=2.5
        )
        self.tuned_at = 0
        self.process: Any = None

    def fit(self, points: Array, scores: Array, variances: Array) -> None:
        from skopt.learning import GaussianProcessRegressor

        kept = np.argsort(-scores)[:_MOST_POINTS]
        retune = len(points) >= 2 * self.tuned_at
        points, scores, variances = points[kept], scores[kept], variances[kept]
        # Very poor designs would otherwise set the scale, and hide the differences that matter.
        scores = np.maximum(scores, np.quantile(scores, 0.15))
        spread = scores.std() or 1.0
        self.process = GaussianProcessRegressor(
            self.kernel,
            alpha=variances / spread**2 + 1e-4,
            optimizer="fmin_l_bfgs_b" if retune else None,
        )
        with warnings.catch_warnings(action="ignore"):  # a length scale at its bound is harmless
            self.process.fit(points, (scores - scores.mean()) / spread)
        if retune:
            self.kernel, self.tuned_at = self.process.kernel_, max(len(points), self.tuned_at * 2)
        self.peak = self.process.predict(points).max()  # the fitted best, not the luckiest

    def promise(self, points: Array) -> Array:
        from skopt.acquisition import gaussian_ei

        with warnings.catch_warnings(action="ignore"):
            return gaussian_ei(points, _Negated(self.process), y_opt=-self.peak, xi=0.01)

    def likeness(self, points: Array, other: Array) -> Array:
        """Prior correlation of each point with another."""
        return self.kernel.k2(points, other[None])[:, 0]


class _Negated:
    """scikit-optimize minimises."""

    def __init__(self, process: Any) -> None:
        self.process = process

    def predict(self, points: Array, return_std: bool) -> tuple[Array, Array]:
        mean, spread = self.process.predict(points, return_std=return_std)
        return -mean, spread
