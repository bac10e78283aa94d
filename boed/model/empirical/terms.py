"""A column as a formula of others, and the search for such a formula's terms."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import special

from boed.arrays import Array
from boed.formula import Tally, Values
from boed.model.empirical.columns import sides

Table = Mapping[str, Array]

_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "square": np.square,
    "abs": np.abs,
    "reciprocal": np.reciprocal,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "logit": special.logit,
    "expit": special.expit,
    "tanh": np.tanh,
}
_INVERSES = {"identity": "identity", "log": "exp", "logit": "expit", "square": "sqrt"}
_MOST_PAIRED, _MOST_IN_THREES = 40, 12  # columns, whose products are then a few thousand
_KNOTS = np.array([0.02, 0.1, 0.22, 0.36, 0.5, 0.64, 0.78, 0.9, 0.98])


@dataclass(frozen=True)
class Factor:
    """`function((column - centre) / width)`."""

    column: str
    function: str = "identity"
    centre: float = 0.0
    width: float = 1.0

    def __call__(self, table: Table) -> Array:
        values = table[self.column]
        moved = self.centre or self.width != 1
        return _FUNCTIONS[self.function]((values - self.centre) / self.width if moved else values)


Term = tuple[Factor, ...]  # a product; the empty one is 1


def product_of(term: Term, table: Table) -> Array:
    return reduce(np.multiply, (factor(table) for factor in term)) if term else np.ones(1)


@dataclass(frozen=True, eq=False)
class Sum:
    terms: tuple[Term, ...]
    coefficients: Array

    @classmethod
    def fitted(cls, terms: Iterable[Term], table: Table, response: Array, weights: Array) -> "Sum":
        """By weighted least squares."""
        terms, root = tuple(terms), np.sqrt(weights)
        design = np.stack([product_of(term, table) * root for term in terms], axis=1)
        norms = np.linalg.norm(design, axis=0) + 1e-300
        return cls(terms, np.linalg.lstsq(design / norms, response * root)[0] / norms)

    def __call__(self, table: Table) -> Array:
        pairs = zip(self.coefficients, self.terms, strict=True)
        return sum((c * product_of(term, table) for c, term in pairs), np.zeros(1))


@dataclass(frozen=True, eq=False)
class Relation:
    """`link(column) = mean + exp(log_spread) * residual`, kept within `limits`."""

    mean: Sum
    link: str = "identity"
    limits: tuple[float, float] = (-np.inf, np.inf)
    residual: str | None = None
    log_spread: Sum = Sum((), np.zeros(0))
    log_spread_limits: tuple[float, float] = (0.0, 0.0)

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.mean.terms + self.log_spread.terms

    @property
    def parents(self) -> frozenset[str]:
        names = frozenset(factor.column for term in self.terms for factor in term)
        return names | {self.residual} if self.residual else names

    def spread(self, table: Table) -> Array:
        return np.exp(np.clip(self.log_spread(table), *self.log_spread_limits))

    def __call__(self, values: Values, tally: Tally | None = None) -> Array:
        linked = self.mean(values)
        if self.residual:
            linked = linked + self.spread(values) * values[self.residual]
        linked = np.maximum(linked, 0) if self.link == "square" else linked
        result = np.clip(_FUNCTIONS[_INVERSES[self.link]](linked), *self.limits)
        if tally:
            tally.add(result, 4 * len(self.terms))
        return result


def limits_of(values: Array) -> tuple[float, float]:
    """The column's sides, moved just inside if no value is on them."""
    floor, ceiling = sides(values)
    gaps = values.min() - floor, ceiling - values.max()
    low, high = (1e-3 * gap if np.isfinite(gap) else 0.0 for gap in gaps)
    return floor + low, ceiling - high


def links(values: Array) -> list[str]:
    """Those that these values allow."""
    positive = bool(values.min() > 0)
    return ["identity", *["log"] * positive, *["logit"] * bool(positive and values.max() < 1)]


def single_terms(name: str, values: Array, flexible: bool) -> list[Term]:
    """The functions of one column that models are written with; if `flexible`, any curve."""
    functions = [*links(values), "square", "abs"]
    functions += ["sqrt"] * bool(values.min() >= 0) + ["exp"] * bool(np.abs(values).max() < 30)
    functions += ["reciprocal"] * bool(values.min() > 0 if flexible else values.all())
    terms: list[Term] = [(Factor(name, function),) for function in functions]
    if flexible:
        knots = np.quantile(values, _KNOTS)
        centred = Factor(name, centre=float(np.median(values)))
        terms += [(centred,) * 2, (centred,) * 3]
        for knot, gap in zip(knots, np.gradient(knots), strict=True):
            terms += [(Factor(name, "tanh", knot, 1.5 * gap),)] if gap > 0 else []
    return terms


class Library:
    """Candidate terms at some rows, from which a regression picks its own."""

    def __init__(self, table: Table, rows: Array, flexible: bool, products: bool = True) -> None:
        self.table = {name: values[rows] for name, values in table.items()}
        singles = {name: single_terms(name, values, flexible) for name, values in table.items()}
        self.terms = list(itertools.chain(*singles.values()))
        if products and len(table) <= _MOST_PAIRED:
            partners = ("reciprocal",) if flexible else ("reciprocal", "exp", "sqrt")
            centres = {name: flexible * np.median(values) for name, values in self.table.items()}
            for pair in itertools.combinations(table, 2):
                self.terms.append(tuple(Factor(name, centre=centres[name]) for name in pair))
            for one, other in itertools.permutations(table, 2):
                factors = (term[0] for term in singles[other] if term[0].function in partners)
                self.terms += [(Factor(one), factor) for factor in factors]
        if products and not flexible and len(table) <= _MOST_IN_THREES:
            for three in itertools.combinations(table, 3):
                self.terms += [
                    tuple(Factor(n, "reciprocal" if n == divisor else "identity") for n in three)
                    for divisor in (None, *(name for name in three if table[name].all()))
                ]
        self.values = np.stack([product_of(term, self.table) for term in self.terms])
        self.values -= np.median(self.values, axis=1, keepdims=True)
        self.values[~np.isfinite(np.square(self.values).sum(axis=1))] = 0
        self.squares = np.square(self.values)
        self.columns = np.array(
            [[factor.column for factor in (term * 3)[:3]] for term in self.terms]
        )

    def select(
        self, response: Array, weights: Array, barred: Iterable[str], gain: float, most: int
    ) -> list[Term]:
        """Add, then drop, terms so that each cuts the log of the squared error by `gain`."""
        root = np.sqrt(weights / weights.sum())
        lengths = self.squares @ root**2
        left = np.where(np.isin(self.columns, list(barred)).any(axis=1), 0, lengths)
        residual, basis = response * root, root[None]
        residual = residual - root * (root @ residual)
        floor = 1e-22 * (residual @ residual) + 1e-300  # below which errors are only rounding
        chosen: list[int] = []
        while len(chosen) < most:
            left = left - np.square(self.values @ (root * basis[-1]))
            cuts = np.square(self.values @ (root * residual)) / np.maximum(left, 1e-300)
            cuts[left <= 1e-11 * lengths] = 0
            # Among near equals the first is the simplest.
            best = int(np.argmax(cuts >= cuts.max() * (1 - 1e-13)))
            if cuts[best] <= -np.expm1(-gain) * (residual @ residual + floor):
                break
            direction = self.values[best] * root
            for _ in range(2):  # once is not orthogonal enough
                direction = direction - (basis @ direction) @ basis
            basis = np.vstack([basis, direction / np.linalg.norm(direction)])
            residual = residual - basis[-1] * (basis[-1] @ residual)
            chosen.append(best)
        kept = needed(self.values[chosen], response, weights, gain)
        return [(), *(self.terms[chosen[k]] for k in kept)]


def needed(regressors: Array, response: Array, weights: Array, gain: float) -> list[int]:
    """Drop regressors `(k, rows)` while that adds under `gain` to the log squared error."""
    weights = weights / weights.sum()
    both = np.vstack([regressors, response])
    both = (both - (both @ weights)[:, None]) * np.sqrt(weights)
    both /= np.linalg.norm(both, axis=1, keepdims=True) + 1e-300
    kept = list(range(len(regressors)))
    while kept:
        inverse = np.linalg.pinv(both[kept].T)
        coefficients = inverse @ both[-1]
        error = np.square(both[-1] - coefficients @ both[kept]).sum() + 1e-22
        rises = coefficients**2 / (np.square(inverse).sum(axis=1) + 1e-300)
        if rises.min() > np.expm1(gain) * error:
            break
        del kept[rises.argmin()]
    return kept
