"""A few numbers that carry most of what readings say about a goal, found by regression.

The first rows of every array are for training. Any summary keeps a variational bound valid; a
good one makes it tight.
"""

import numpy as np
from scipy import special

from boed.arrays import Array, spans
from boed.sampling import Seed

_ROWS_PER_FEATURE = 8
_RANDOM_FEATURES = 128
_MOST_ELEMENTS = 2**17  # given random features at once, which takes up to 17 times the memory


def flat(arrays: list[Array]) -> Array:
    """Values with draw axes as a table, `(draws, elements)`."""
    return np.concatenate([array.reshape(-1, array.shape[-1]) for array in arrays]).T


def normal_scores(values: Array, count: int) -> Array:
    """Each column through its training distribution to a normal scale, where fits are easier."""
    columns = []
    for column in values.T:
        known = np.sort(column[:count])
        knots = np.unique(np.quantile(known, special.ndtr(np.linspace(-2.5, 2.5, 11))))
        levels = special.ndtri((np.searchsorted(known, knots) + 0.5) / (count + 1))
        beyond = (column - np.clip(column, knots[0], knots[-1])) / (known.std() or 1)
        columns.append(np.interp(column, knots, levels) + np.arcsinh(beyond))
    return np.reshape(columns, (-1, len(values))).T


def _standardised(values: Array, count: int) -> Array:
    values = values[:, np.ptp(values[:count], axis=0) > 0]  # a constant's sd is only rounding
    return (values - values[:count].mean(axis=0)) / values[:count].std(axis=0)


def _with_bends(scores: Array, extra: int) -> Array:
    """The columns, with random smooth features of them."""
    generator, width = Seed(0).generator(), scores.shape[-1]
    directions = generator.standard_normal((width, max(extra, 0))) / np.sqrt(max(width, 1))
    return np.concatenate(
        [scores, np.tanh(scores @ directions + generator.standard_normal(max(extra, 0)))], axis=-1
    )


def _pooled(readings: list[Array], count: int, most: int) -> Array:
    """Means and spreads over each array's first axis, where subjects usually lie."""
    parts = []
    for array in readings:
        rows = array.reshape(len(array) if array.ndim > 2 else 1, -1, array.shape[-1]).transpose(
            2, 0, 1
        )
        scores = normal_scores(rows.reshape(-1, rows.shape[2]), count * rows.shape[1]).reshape(
            rows.shape
        )
        extra = min(most // 2, 16 * rows.shape[2], 64)
        some = spans(len(scores), _MOST_ELEMENTS // max(scores[0].size, 1))
        means = [_with_bends(scores[part], extra).mean(axis=1) for part in some]
        parts += [np.concatenate(means), scores.std(axis=1)]
    return np.hstack(parts)


def _regressed(features: Array, goal: Array) -> tuple[Array, float]:
    """Fitted values, and the log determinant of the residuals' cross-validated covariance."""
    count = len(goal)
    features = np.hstack([_standardised(features, count), np.ones((len(features), 1))])
    known = features[:count]
    fitted = features @ np.linalg.solve(
        known.T @ known + 1e-8 * np.eye(known.shape[1]), known.T @ goal
    )
    residuals = (goal - fitted[:count]) / max(1 - known.shape[1] / count, 1e-3)
    return (
        fitted,
        np.linalg.slogdet(residuals.T @ residuals / count + 1e-14 * np.eye(goal.shape[1]))[1],
    )


def summaries_of(readings: list[Array], goal: Array) -> Array:
    count, most = len(goal), len(goal) // _ROWS_PER_FEATURE
    plain = _standardised(flat(readings), count)
    options = [_pooled(readings, count, most)]
    if plain.shape[1] < count / 2:
        options.append(plain)
    if 3 * plain.shape[1] <= most:
        scores = normal_scores(plain, count)
        bends = (
            _with_bends(scores, n) for n in (0, min(most - 3 * plain.shape[1], _RANDOM_FEATURES))
        )
        options += [np.hstack([plain, scores**2, option]) for option in bends]
    fits = [_regressed(option, goal) for option in options]
    best = int(np.argmin([criterion for _, criterion in fits]))
    fitted, features = fits[best][0], options[best]
    if plain.shape[1] <= 2:
        return np.hstack([fitted, plain])
    # One more summary for how uncertain the goal remains, which differs between outcomes.
    misses = np.square((goal - fitted[:count]) / (goal - fitted[:count]).std(axis=0).clip(1e-12))
    return np.hstack(
        [fitted, _regressed(features, np.log(misses.mean(axis=1, keepdims=True) + 0.05))[0]]
    )
