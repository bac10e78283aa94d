"""The continuous distribution that a table of draws came from.

Each column is moved to an unbounded scale that suits its skew and bounds, and a mixture of
Gaussians is fitted there. Scales and the number of components are chosen by BIC. Columns with
few distinct values stay discrete: each combination of their values has its own components.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from boed import limits
from boed.arrays import Array, lift
from boed.distributions.base import Distribution
from boed.distributions.continuous import Normal
from boed.distributions.discrete import Categorical
from boed.errors import InputError
from boed.formula import Tally, Values
from boed.gaussians import Gaussians, fit_gaussians
from boed.model.nodes import Computed, Node, Parameter
from boed.sampling import Seed

_KEY = "prior.draws"
_COMPONENT, _SPREAD = "(component)", "(spread)"
_FEW_VALUES = 20
_MOST_FITTED_ROWS = 5_000


@dataclass(frozen=True)
class _Scale:
    """A map from the real line onto `(low, high)`. A "plain" one is linear across the data."""

    kind: Literal["plain", "above", "below", "logit", "probit"]
    low: float = -np.inf
    high: float = np.inf
    edge: float = 0.0  # how far from a bound a plain scale starts to bend
    fitted_bounds: int = 0

    def value(self, free: Array) -> Array:
        if self.kind == "plain":
            for bound, sign in ((self.low, 1), (self.high, -1)):
                if np.isfinite(bound):
                    past = sign * (free - bound) / self.edge
                    bent = bound + sign * self.edge / (2 - np.minimum(past, 1))
                    free = np.where(past < 1, bent, free)
            return free
        if self.kind in ("above", "below"):
            return self.low + np.exp(free) if self.kind == "above" else self.high - np.exp(-free)
        share = special.expit(free) if self.kind == "logit" else special.ndtr(free)
        return self.low + (self.high - self.low) * share

    def free(self, value: Array) -> tuple[Array, Array]:
        """The inverse, with the log of its slope."""
        if self.kind == "plain":
            return value, np.zeros_like(value)
        if self.kind in ("above", "below"):
            log = np.log(value - self.low if self.kind == "above" else self.high - value)
            return (log if self.kind == "above" else -log), -log
        width = self.high - self.low
        share = (value - self.low) / width
        if self.kind == "logit":
            return special.logit(share), -np.log(width * share * (1 - share))
        free = special.ndtri(share)
        return free, free**2 / 2 + np.log(np.sqrt(2 * np.pi) / width)


def _scales(values: Array) -> list[_Scale]:
    """The scales worth trying. A column that never crosses 0 or 1 keeps to its side."""
    ordered = np.unique(values)
    least, most, near = ordered[0], ordered[-1], min(5, len(ordered) - 1)
    # Were there a hard bound, it would lie about one spacing beyond the last draw.
    low, high = least - (ordered[near] - least) / near, most + (most - ordered[-1 - near]) / near
    floor = 0.0 if least >= 0 else -np.inf
    ceiling = 1.0 if least >= 0 and most <= 1 else 0.0 if most <= 0 else np.inf
    edge = max(min(least - floor, ceiling - most, most - least), 1e-9 * (most - least))
    low = max(low, floor) if least > floor else low
    high = min(high, ceiling) if most < ceiling else high
    scales = [_Scale("plain", floor, ceiling, edge), _Scale("probit", low, high, fitted_bounds=2)]
    if np.isinf(ceiling):
        scales.append(_Scale("above", low, fitted_bounds=1))
        if least > 0:
            scales.append(_Scale("above", 0.0))
    if np.isinf(floor):
        scales.append(_Scale("below", high=high, fitted_bounds=1))
        if most < 0:
            scales.append(_Scale("below", high=0.0))
    if least > 0 and most < 1:
        scales += [_Scale("logit", 0.0, 1.0), _Scale("probit", 0.0, 1.0), _Scale("above", 0.0)]
    return scales


def _best_scale(column: Array, weights: Array) -> _Scale:
    points, weights = _thinned(column[:, None], weights)
    values = points[:, 0]
    effective = 1 / np.square(weights).sum()

    def criterion(scale: _Scale) -> float:
        free, log_slope = scale.free(values)
        fit = fit_gaussians(free[:, None], weights, 3, Seed(0))
        penalty = (scale.fitted_bounds + 0.2 * (scale.kind != "plain")) * np.log(effective)
        return fit.criterion - 2 * effective * float(weights @ log_slope) + penalty

    return min(_scales(values), key=criterion)


def _thinned(points: Array, weights: Array) -> tuple[Array, Array]:
    """Enough rows to fit to, among them each column's extremes, which mark its bounds."""
    if len(points) <= _MOST_FITTED_ROWS:
        return points, weights / weights.sum()
    chosen = Seed(0).generator().choice(len(points), _MOST_FITTED_ROWS, p=weights / weights.sum())
    ends = np.concatenate([points.argmin(axis=0), points.argmax(axis=0)])
    shares = np.concatenate([np.full(len(chosen), 1 / len(chosen)), np.full(len(ends), 1e-12)])
    return points[np.concatenate([chosen, ends])], shares


def _fit(points: Array, weights: Array) -> Gaussians:
    """Choose the components on a sample of the rows; a single one is refitted to them all."""
    fit = fit_gaussians(*_thinned(points, weights), 12, Seed(0))
    if len(fit.shares) > 1:
        return fit
    return fit_gaussians(points, weights / weights.sum(), 1, Seed(0))


@dataclass(frozen=True, eq=False)
class _Fixed:
    distribution: Distribution

    def evaluate(self, values: Values, tally: Tally | None = None) -> Distribution:
        return self.distribution


@dataclass(frozen=True, eq=False)
class _Column:
    """One column at a batch of draws. `root` has a row of each component's Cholesky factor."""

    centres: Array
    root: Array | None = None
    scale: _Scale | None = None

    def __call__(self, values: Values, tally: Tally | None) -> Array:
        component = values[_COMPONENT].astype(np.intp)
        if self.root is None or self.scale is None:
            return self.centres[component]
        spread = (self.root.T[:, component] * values[_SPREAD]).sum(axis=0)
        return self.scale.value(self.centres[component] + spread)


def empirical_nodes(columns: Mapping[str, Array], weights: Array) -> dict[str, Node]:
    """Nodes that give each column, made from a hidden component and hidden normal coordinates."""
    columns = {name: values[weights > 0] for name, values in columns.items()}
    weights = weights[weights > 0] / weights.sum()
    few = min(_FEW_VALUES, max(len(weights) // 2, 1))
    discrete = [name for name, values in columns.items() if len(np.unique(values)) <= few]
    smooth = [name for name in columns if name not in discrete]
    if len(smooth) > limits.PARAMETER_ELEMENTS:  # the model would refuse them, but after the fit
        raise InputError(f"more than {limits.PARAMETER_ELEMENTS:,} parameters", _KEY)
    labels = np.array([columns[name] for name in discrete]).reshape(len(discrete), len(weights)).T
    combinations, group = np.unique(labels, axis=0, return_inverse=True)
    masses = np.bincount(group.ravel(), weights)
    nodes: dict[str, Node] = {}
    owners = np.arange(len(masses))
    if smooth:
        scales = [_best_scale(columns[name], weights) for name in smooth]
        points = np.stack([s.free(columns[n])[0] for s, n in zip(scales, smooth, strict=True)], 1)
        fits = [_fit_group(points, weights, group.ravel() == k) for k in range(len(masses))]
        owners = np.repeat(owners, [len(fit.shares) for fit in fits])
        masses = masses[owners] * np.concatenate([fit.shares for fit in fits])
        means = np.concatenate([fit.means for fit in fits])
        roots = np.concatenate([fit.roots for fit in fits])
        standard = Normal(lift(np.zeros(len(smooth))), lift(1))
        nodes[_SPREAD] = Parameter(_KEY, frozenset(), _Fixed(standard))
        for k, name in enumerate(smooth):
            column = _Column(means[:, k], roots[:, k], scales[k])
            nodes[name] = Computed(_KEY, frozenset([_COMPONENT, _SPREAD]), column)
    nodes[_COMPONENT] = Parameter(_KEY, frozenset(), _Fixed(Categorical(lift(masses))))
    for k, name in enumerate(discrete):
        nodes[name] = Computed(_KEY, frozenset([_COMPONENT]), _Column(combinations[owners, k]))
    return nodes


def _fit_group(points: Array, weights: Array, members: Array) -> Gaussians:
    if members.all() or members.sum() > 2 * points.shape[1] + 2:
        return _fit(points[members], weights[members])
    # Too few rows for a covariance of their own: they borrow that of all the rows.
    overall = fit_gaussians(points, weights, 1, Seed(0))
    centre = np.average(points[members], axis=0, weights=weights[members])
    return Gaussians(overall.shares, centre[None], overall.roots, overall.criterion)
