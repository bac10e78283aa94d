"""The EIG by quadrature, with its error.

The parameters are put on a grid and the outcome in cells, whose chances are differences of
distribution functions, so atoms, bounds and infinite densities need no special care. Cells lose
information as a power of their width, which merging them measures and removes. Grid and cells are
refined together until three resolutions agree. Work is counted, not timed, so a seed's scenario is
the same on any machine.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from .grids import Posterior, tempered_quantiles
from .laws import Censored, Listed, Unresolved

_MOST_WORK = 3e7  # in values of the normal distribution function: about two seconds
_LEAST_WORK = 5e5  # the coarsest grids can agree by chance, and finer ones cost little
_WORK_OF_A_GRID = 5e4
_WORK_OF_A_POINT = 60  # mostly the quantile of a prior
_WORK_OF_A_GROUP = 1500
_SHARE_OF_TOLERANCE = 0.1
_POOL = 2048  # outcomes that place the cells
_KNOTS = 96
_MERGES = (1, 2, 4)
_LARGEST = 1e290


@dataclass(frozen=True)
class Truth:
    eig: float
    error: float


def tolerance(eig):
    """The default that the format reference states."""
    return min(max(0.02 * eig, 1e-4), 0.02)


def _laws(model, nodes):
    values = nodes.values | {"d": 1.0}
    return model.parts(values) + ([model.goal.future(values)] if model.goal.future else [])


def _knots(model, nodes):
    """For each part of the outcome, points between which cells are spread evenly."""
    levels = (np.arange(_POOL) + 0.5) / _POOL
    rows = tempered_quantiles(np.arange(len(nodes.weights)), nodes.weights, levels)
    z = np.sqrt(3) * special.ndtri(levels[np.arange(_POOL) * 1265 % _POOL])[:, None]
    found = []
    for law in _laws(model, nodes[rows]):
        if isinstance(law, Listed):
            found.append(np.arange(law.chances.shape[1]))
            continue
        y = law.at_score(z).ravel()
        if np.isnan(y).mean() > 0.01:
            raise Unresolved("not representable")
        if not law.discrete:
            _check_digits(law, y)
            y = y[(y > law.low) & (y < law.high)]
        y = np.append(y, [law.low, law.high] if not law.discrete else [])
        y = np.sort(y[np.isfinite(y)])
        found.append(y[np.linspace(0, len(y) - 1, _KNOTS + 1).round().astype(int)])
    return found


def _check_digits(law, y):
    """Rounding a reading to a double must not gather much of its chance in one point."""
    y = np.clip(y[:, None], -_LARGEST, _LARGEST)
    near = 4 * np.spacing(abs(y)) + 1 / _LARGEST
    gathered = np.where(y == _LARGEST, 1, law.cdf(y + near)) - law.cdf(y - near)
    if isinstance(law, Censored):
        gathered = gathered * ((y > law.low) & (y < law.high))
    if not np.nanmean(gathered) < 1e-4:
        raise Unresolved("not representable")


def _edges(law, knots, cells):
    """The cells' edges, and whether merging the cells shows what they lose."""
    if isinstance(law, Listed) or (law.discrete and knots[-1] - knots[0] <= 2 * cells):
        return np.arange(knots[0] - 1, knots[-1] + 1), False
    index, part = np.divmod(np.linspace(0, _KNOTS, cells + 1), 1)
    left, right = knots[index.astype(int)], knots[np.minimum(index + 1, _KNOTS).astype(int)]
    same_sign = np.sign(left) * np.sign(right) > 0
    growth = np.where(
        same_sign, np.expm1(part * np.log(right / left)) * left, part * (right - left)
    )
    edges = np.maximum.accumulate(left + growth)
    if not law.discrete:
        return np.minimum(edges, np.nextafter(law.high, -np.inf)), True
    edges = np.floor(edges)
    if np.diff(edges).min() >= 8:  # wide enough for the counts to pass as continuous
        return edges, True
    return np.unique([*edges, *(knots[0] + np.arange(-1, cells // 4)), knots[-1] - 1]), False


def _tables(law, edges, merged, points):
    """Chances by point and cell, at each width of cell."""
    if isinstance(law, Listed):
        return [np.broadcast_to(law.chances, (points, law.chances.shape[1]))] * len(_MERGES)
    below = np.broadcast_to(law.cdf(edges[None]), (points, len(edges)))
    return [
        np.maximum(np.diff(below[:, :: step if merged else 1], prepend=0, append=1), 0)
        for step in _MERGES
    ]


def _joint_entropy(weights, tables):
    """Of the outcome, times the weights' sum."""
    joint = weights[:, None]
    for table in tables[:-1]:
        joint = (joint[:, :, None] * table[:, None]).reshape(len(weights), -1)
    return special.entr(joint.T @ tables[-1]).sum() - special.entr(weights.sum())


def _information(weights, tables, groups, predicts):
    if predicts:
        apart = _joint_entropy(weights, tables[:-1]) + _joint_entropy(weights, tables[-1:])
        return apart - _joint_entropy(weights, tables)
    if groups is None:
        noise = sum(weights @ special.entr(table).sum(1) for table in tables)
    else:
        noise = sum(_joint_entropy(weights[g], [table[g] for table in tables]) for g in groups)
    return _joint_entropy(weights, tables) - noise


def _groups(labels):
    """The points that share each value of the target; None if no two do."""
    order = np.argsort(labels, kind="stable")
    cuts = np.flatnonzero(labels[order][1:] != labels[order][:-1]) + 1
    return None if len(cuts) == len(labels) - 1 else np.split(order, cuts)


def _estimate(model, posterior, knots, fineness, work):
    """The EIG at one resolution, the error that the grid owns to, and the work that is left."""
    panels, cells = (8, 24) if len(posterior.continuous) == 2 else (20, 32)
    nodes = model.goal.grid(posterior, round(panels * fineness))
    laws, weights = _laws(model, nodes), nodes.weights
    cells = 4 * round(cells * fineness / 4 / (1.5 if len(laws) > 2 else 1))
    edges = [_edges(law, k, cells) for law, k in zip(laws, knots, strict=True)]
    groups = model.goal.label and _groups(np.ravel(model.goal.label(nodes.values)))
    sizes = [
        len(k if isinstance(law, Listed) else e) + 1
        for law, k, (e, _) in zip(laws, knots, edges, strict=True)
    ]
    work -= len(weights) * sum((law.price + 0.5) * n for law, n in zip(laws, sizes, strict=True))
    work -= len(weights) * (math.prod(sizes) / 300 + math.prod(sizes[:-1]) / 5 + _WORK_OF_A_POINT)
    work -= math.prod(sizes) * (1 + len(groups or ())) / 3 + _WORK_OF_A_GROUP * len(groups or ())
    work -= _WORK_OF_A_GRID
    if work < 0:
        raise Unresolved("too much work")
    tables = [_tables(law, *e, len(weights)) for law, e in zip(laws, edges, strict=True)]
    fine, middle, coarse = (
        _information(weights, at_width, groups, model.goal.future)
        for at_width in zip(*tables, strict=True)
    )
    if not np.isfinite(fine):
        raise Unresolved("not representable")
    if fine - middle > 1e-12:
        # The loss halves with the width where a density jumps, and is quartered where it is smooth.
        fine += (fine - middle) / (np.clip((middle - coarse) / (fine - middle), 2, 4) - 1)
    return fine, 2 * nodes.lost * fine, work


def solve(model):
    """`model` has `laws` of the parameters, `rows` of data, `parts` of the outcome and a `goal`."""
    with np.errstate(all="ignore"):
        posterior = Posterior(model.laws, model.rows)
        pilot = posterior.product(48 if len(posterior.continuous) == 2 else 400)
        if not model.parts(pilot[:1].values | {"d": 1.0}):
            return Truth(0.0, 0.0)
        knots, found, work = _knots(model, pilot), [], _MOST_WORK
        while True:
            eig, least_error, work = _estimate(model, posterior, knots, 2 ** (len(found) / 2), work)
            found.append(eig)
            if len(found) >= 3 and work < _MOST_WORK - _LEAST_WORK:
                error = max(1.5 * abs(eig - found[-2]), abs(eig - found[-3]) / 2, least_error)
                if error < _SHARE_OF_TOLERANCE * tolerance(eig):
                    return Truth(float(eig), float(error))
