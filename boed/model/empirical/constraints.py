"""What holds in every row: a column is a function of others, sums are fixed, or columns ascend."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from scipy import special

from boed.arrays import Array
from boed.model.empirical.columns import Column, normal_scores, sides, thinned
from boed.model.empirical.terms import (
    Factor,
    Library,
    Relation,
    Sum,
    Table,
    Term,
    limits_of,
    links,
    needed,
)
from boed.sampling import Seed

_SEARCHED_ROWS = 300
_SPARE_ROWS = 12  # more than there are terms, or a formula could fit by chance
_MOST_TERMS = 10
_GAIN = 0.1  # in log squared error: far more than a useless term gives on the searched rows
_COARSEST = 0.1  # rounding, as a share of a column's spread, under which a formula can be told
_SLACK = 2.0  # times the most that rounding could explain
_SIMULATED_ROWS = 4_000


def functions(columns: Mapping[str, Column]) -> dict[str, Relation]:
    """The columns that others give to within rounding. Each may use those listed after it."""
    table = {name: column.values for name, column in columns.items()}
    rows = thinned(np.ones(len(next(iter(table.values())))), _SEARCHED_ROWS)[0]
    library = Library(table, rows, flexible=False)
    found: dict[str, Relation] = {}
    pending = [name for name, column in columns.items() if not column.at_atom.all()]
    options: dict[str, tuple[float, Relation]] = {}
    while True:
        for name in pending:
            options.pop(name, None)
            if relation := _function(name, columns, library, rows, {name, *found}):
                options[name] = _misfit(relation, table[name], table), relation
        if not options:
            return found
        name = min(options, key=lambda name: options[name][0])
        found[name] = options.pop(name)[1]
        pending = [other for other, (_, relation) in options.items() if name in relation.parents]


def _function(
    name: str, columns: Mapping[str, Column], library: Library, rows: Array, barred: set[str]
) -> Relation | None:
    values, table = columns[name].values, library.table
    others = [other for other in columns if other not in barred and np.ptp(table[other])]
    if not others or not np.ptp(table[name]):
        return None
    for link in ["linear", *links(values), *["square"] * bool(values.min() >= 0)]:
        response = Factor(name, link.replace("linear", "identity"))(table)
        offsets = np.abs(response - np.median(response))
        weights = 1 / (offsets + np.quantile(offsets[offsets > 0], 0.75)) ** 2  # for heavy tails
        if link == "linear":  # apart, as a long sum has no one term that stands out
            link, terms = "identity", [(), *((Factor(other),) for other in others)]
        else:
            terms = library.select(response, weights, barred, _GAIN, _MOST_TERMS)
        if len(terms) == 1 or len(terms) + _SPARE_ROWS > len(rows):
            continue
        mean = Sum.fitted(terms, table, response, weights)
        if weights @ np.square(response - mean(table)) > _COARSEST**2 * (weights @ offsets**2):
            continue
        regressors = np.stack([Sum((term,), np.ones(1))(table) for term in terms[1:]])
        terms = [(), *(terms[1 + k] for k in needed(regressors, response, weights, _GAIN))]
        mean = Sum.fitted(terms, table, response, weights)
        if relation := _exact(name, Relation(mean, link, limits_of(values)), columns):
            return relation
    return None


def _exact(name: str, relation: Relation, columns: Mapping[str, Column]) -> Relation | None:
    """The relation with its roundest coefficients that give every row, if any do."""
    column, table = columns[name], {other: columns[other].values for other in relation.parents}
    spread = np.ptp(np.quantile(np.unique(column.values), [0.25, 0.75]))
    fitted = relation(table)
    slack = column.rounding / 2 + 1e-7 * spread + 1e-13 * np.abs(column.values)
    for parent in sorted(relation.parents):
        nudged = table | {parent: table[parent] + columns[parent].rounding / 2}
        slack = slack + np.abs(relation(nudged) - fitted)
    if not np.median(slack) < _COARSEST * spread:
        return None
    terms, coefficients = relation.mean.terms, relation.mean.coefficients
    for rounded in (*(coefficients.round(digits) for digits in range(5)), coefficients):
        kept = np.flatnonzero(rounded)
        trial = dataclasses.replace(
            relation, mean=Sum(tuple(terms[k] for k in kept), rounded[kept])
        )
        if trial.parents and (np.abs(trial(table) - column.values) <= _SLACK * slack).all():
            return trial
    return None


def _misfit(relation: Relation, values: Array, table: Table) -> float:
    """How ill the column comes out if its parents are joined by correlations alone.

    Of `c = a * b` and `a = c / b` it picks the one that leaves the simpler columns to be fitted.
    """
    parents, generator = sorted(relation.parents), Seed(0).generator()
    scores = np.stack([normal_scores(table[name]) for name in parents])
    correlation = np.atleast_2d(np.corrcoef(scores))
    normals = generator.multivariate_normal(np.zeros(len(parents)), correlation, _SIMULATED_ROWS)
    places = (special.ndtr(normals.T) * (len(values) - 1)).round().astype(int)
    simulated = relation({n: np.sort(table[n])[k] for n, k in zip(parents, places, strict=True)})
    levels = special.ndtr(np.linspace(-2.5, 2.5, 41))
    marks, ordered = np.quantile(values, levels), np.sort(values)
    misfit = 0.0
    for side in ("left", "right"):  # they differ at an atom
        wanted = np.searchsorted(ordered, marks, side) / len(values)  # type: ignore[call-overload]
        got = np.searchsorted(np.sort(simulated), marks, side)  # type: ignore[call-overload]
        misfit += np.mean((got / len(simulated) - wanted) ** 2 / (levels * (1 - levels)))
    return misfit


def broken_stick(
    name: str, relation: Relation, table: Table
) -> tuple[dict[str, Relation], dict[str, Array]] | None:
    """For positive parts of a fixed total: each as a share of what the earlier ones left."""
    parts = [*sorted(relation.parents), name]
    by_term = dict(zip(relation.mean.terms, relation.mean.coefficients, strict=True))
    total = by_term.pop((), 0.0)
    if relation.link != "identity" or by_term != {(Factor(part),): -1 for part in parts[:-1]}:
        return None
    if len(parts) < 3 or any(part not in table or table[part].min() <= 0 for part in parts):
        return None
    remaining = np.cumsum([table[part] for part in parts[::-1]], axis=0)[::-1]
    relations, shares = {}, {}
    left: Term = ()
    for part, rest in zip(parts[:-1], remaining, strict=False):
        shares[share := f"({part})share"] = np.minimum(table[part] / rest, 1 - 1e-16)
        relations[part] = Relation(Sum(((*left, Factor(share)),), np.array([total])))
        left += (Factor(share, centre=1, width=-1),)
    return relations | {name: Relation(Sum((left,), np.array([total])))}, shares


def gaps(table: Table) -> tuple[dict[str, Relation], dict[str, Array]]:
    """Columns that overlap a lower one and never cross it, each as that one plus a gap."""
    relations, found = {}, {}
    descending = sorted(table, key=lambda name: -table[name].mean())
    for position, name in enumerate(descending):
        values, ceiling = table[name], sides(table[name])[1]
        for lower in descending[position + 1 :]:
            gap = values - table[lower]
            if gap.min() <= 0 or sides(values)[0] > sides(table[lower])[0]:
                continue
            # Crossings that would be expected of independent columns, and of a normal gap.
            shuffled = np.searchsorted(np.sort(values), table[lower]).mean()
            if min(shuffled, len(gap) * special.ndtr(-gap.mean() / gap.std())) < 5:
                continue
            step, base = Factor(f"({name})gap"), (Factor(lower),)
            # Below a ceiling the gap is a share of the room that is left.
            room = (Factor(lower, centre=ceiling, width=-1),) if np.isfinite(ceiling) else ()
            found[step.column] = gap / room[0](table) if room else gap
            relations[name] = Relation(Sum((base, (step, *room)), np.ones(2)))
            break
    return relations, found
