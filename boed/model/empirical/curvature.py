"""Straightening bananas and funnels: a triangular transport, found one column at a time.

A column whose mean or spread bends with others is replaced by its standardised residual.
"""

from dataclasses import dataclass

import numpy as np

from boed.arrays import Array
from boed.model.empirical.columns import normal_scores, thinned
from boed.model.empirical.terms import Factor, Library, Relation, Sum, Table, limits_of, links

_SEARCHED_ROWS = 2_000
_FEWEST_ROWS = 50
_MOST_TERMS = 14
_FALSE_ALARMS = 0.05  # at most, for a table: signs of bending at which a regression is tried
_ROUNDS = 3  # of fitting the mean and the spread in turn
_ROBUST_FREEDOM = 8  # rows are weighted as if residuals were Student's t with these degrees
_SPREAD_MARGIN = 2.0  # how far the log spread may go beyond what it is at any row


@dataclass(frozen=True, eq=False)
class Bend:
    """`log_slope` is that of the map from the column to `residuals`, at each row."""

    relation: Relation
    residuals: Array
    log_slope: Array


def bends(table: Table, weights: Array, smooth: list[str], normal: Table) -> dict[str, Bend]:
    """For those of the `smooth` columns that bend. Each may use those listed after it.

    `normal` has columns on scales known to make them so, which ranks do only roughly.
    """
    rows, shares = thinned(weights, _SEARCHED_ROWS)
    scores = {name: normal_scores(values[rows]) for name, values in table.items()}
    scaled = scores | {name: (v[rows] - v.mean()) / v.std() for name, v in normal.items()}
    enough = 1 / np.square(shares).sum() >= max(_FEWEST_ROWS, 3 * len(table))
    pending = [name for name in smooth if enough and _seems_bent(name, scores, shares)]
    if not any(_seems_bent(name, scaled, shares) for name in pending):
        return {}
    libraries = Library(table, rows, True), Library(table, rows, True, products=False)
    found: dict[str, Bend] = {}
    options: dict[str, tuple[float, Relation]] = {}
    while True:
        for name in pending:
            options.pop(name, None)
            if _seems_bent(name, scores, shares):
                barred = {name, *found}
                tried = [
                    _regression(name, k, libraries, shares, barred) for k in links(table[name])
                ]
                loss, relation = min(tried, key=lambda each: each[0])
                # What a Gaussian copula would make of the column, given the others.
                unexplained = shares @ _linear_residuals(name, scores, shares) ** 2
                straight = _entropy(table[name][rows], shares)
                straight += np.log(unexplained / np.cov(scores[name], aweights=shares, ddof=0)) / 2
                if loss < straight and len(relation.parents) > 1:
                    # By the term: a funnel's neck can also be had from its mouth, but clumsily.
                    options[name] = (loss - straight) / len(relation.terms), relation
        if not options:
            return found
        name = min(options, key=lambda name: options[name][0])
        found[name] = _refitted(name, options.pop(name)[1], table, weights)
        del scores[name]
        pending = [other for other, (_, relation) in options.items() if name in relation.parents]


def _linear_residuals(name: str, scores: Table, weights: Array) -> Array:
    terms = [(), *((Factor(other),) for other in scores if other != name)]
    return scores[name] - Sum.fitted(terms, scores, scores[name], weights)(scores)


def _seems_bent(name: str, scores: Table, weights: Array) -> bool:
    """Whether what correlations leave of a column, or its size, goes with products of others."""
    if len(scores) < 2:
        return False
    others = np.stack([values for other, values in scores.items() if other != name])
    others -= (others @ weights)[:, None]
    residuals = _linear_residuals(name, scores, weights)
    sizes = np.abs(residuals) - weights @ np.abs(residuals)
    left, right = others, np.vstack([np.ones(len(weights)), others, others**2 - 3])
    alarm = -2 * np.log(_FALSE_ALARMS / (2 * len(left) * len(right) * len(scores)))
    for sign in (residuals * weights, sizes * weights):
        sums, variances = (left * sign) @ right.T, (left * sign) ** 2 @ (right**2).T
        if (sums**2 > alarm * variances).any():
            return True
    return False


def _entropy(values: Array, weights: Array) -> float:
    """From the spacings of the sorted values (Vasicek 1976)."""
    order, reach = np.argsort(values), max(int(np.sqrt(len(values)) / 2), 2)
    ordered, mass = values[order], np.cumsum(weights[order])
    low, high = (np.clip(np.arange(len(values)) + k, 0, len(values) - 1) for k in (-reach, reach))
    widths = np.maximum(ordered[high] - ordered[low], 1e-300)
    return float(weights[order] @ np.log(widths / np.maximum(mass[high] - mass[low], 1e-300)))


def _robust(residuals: Array, spread: Array) -> Array:
    """Weights for least squares."""
    typical = 1.5 * np.median(np.abs(residuals / spread)) * spread + 1e-150
    return 1 / (_ROBUST_FREEDOM * typical**2 + residuals**2)


def _log_sizes(residuals: Array, spread: Array) -> Array:
    """Softened, as the log of a residual near zero says little."""
    return np.log(np.abs(residuals) + 0.3 * np.median(np.abs(residuals / spread)) * spread + 1e-150)


def _regression(
    name: str, link: str, libraries: tuple[Library, Library], weights: Array, barred: set[str]
) -> tuple[float, Relation]:
    """The relation, after its mean negative log-likelihood with BIC's penalty."""
    table, effective = libraries[0].table, 1 / np.square(weights).sum()
    gain = (np.log(effective) + 2 * np.log(len(libraries[0].terms))) / effective  # extended BIC
    response = Factor(name, link)(table)
    residuals, spread = response - np.median(response), np.ones(len(response))
    for _ in range(_ROUNDS):
        trust = weights * _robust(residuals, spread)
        terms = libraries[0].select(response, trust, barred, gain, _MOST_TERMS)
        mean = Sum.fitted(terms, table, response, trust)
        residuals = response - mean(table)
        sizes = _log_sizes(residuals, spread)
        terms = libraries[1].select(sizes, weights, barred, gain, _MOST_TERMS)
        log_spread = Sum.fitted(terms, table, sizes, weights)
        spread = np.exp(log_spread(table))
    relation = Relation(mean, link, residual=f"({name})residual", log_spread=log_spread)
    bend = _refitted(name, relation, table, weights)
    penalty = (len(relation.terms) - 2) * np.log(effective) / (2 * effective)
    return _entropy(bend.residuals, weights) - weights @ bend.log_slope + penalty, relation


def _refitted(name: str, relation: Relation, table: Table, weights: Array) -> Bend:
    """The same terms, with coefficients for these rows."""
    values, response = table[name], Factor(name, relation.link)(table)
    residuals, spread = response - relation.mean(table), np.exp(relation.log_spread(table))
    for _ in range(2 * _ROUNDS):
        trust = weights * _robust(residuals, spread)
        mean = Sum.fitted(relation.mean.terms, table, response, np.nan_to_num(trust))
        residuals = response - mean(table)
        sizes = np.nan_to_num(_log_sizes(residuals, spread))
        log_spread = Sum.fitted(relation.log_spread.terms, table, sizes, weights)
        logs = np.clip(log_spread(table), sizes.min(), sizes.max()) + 0 * values
        spread = np.exp(logs)
    reach = logs.min() - _SPREAD_MARGIN, logs.max() + _SPREAD_MARGIN
    relation = Relation(
        mean, relation.link, limits_of(values), relation.residual, log_spread, reach
    )
    spread = relation.spread(table)
    stretch = {"identity": 1.0, "log": values, "logit": values * (1 - values)}[relation.link]
    return Bend(relation, residuals / spread, -np.log(spread * stretch) + 0 * values)
