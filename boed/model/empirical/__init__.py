"""The distribution that a table of draws came from, as nodes of a model.

Structure is taken out first: atoms and grids (`columns`), what holds in every row (`constraints`)
and bends (`curvature`). What is left goes to unbounded `scales`, where a `mixture` of Gaussians is
fitted for each pattern of atoms. Choices are made by BIC.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from boed import limits
from boed.arrays import Array, lift
from boed.distributions.base import Distribution
from boed.distributions.continuous import Normal
from boed.distributions.discrete import Categorical
from boed.errors import InputError
from boed.formula import Tally, Values
from boed.model.empirical import constraints
from boed.model.empirical.columns import (
    Column,
    Grid,
    Ordinal,
    autocorrelation_time,
    evened,
    originals,
    read_columns,
    thinned,
)
from boed.model.empirical.curvature import bends
from boed.model.empirical.mixture import Mixture, fit_mixture
from boed.model.empirical.scales import Scale
from boed.model.empirical.terms import Relation, Table
from boed.model.graph import Model
from boed.model.nodes import Computed, Node, Parameter
from boed.sampling import Seed

KEY = "prior.draws"
_COMPONENT, _SPREAD = "(component)", "(spread)"
_MOST_FITTED_ROWS = 50_000
_MOST_KEPT_ROWS, _MOST_KEPT_NUMBERS = 16_000, 2**18  # they travel to every worker
_MOST_RELATED = 100  # columns; the search for relations grows with the cube of their number
_UNSEEN = 0.005  # share of rows alone in their pattern, which is the chance of a new one (Good)


@dataclass(frozen=True, eq=False)
class Rows:
    """Independent rows in random order. The whole table is worth `effective` draws."""

    table: Table
    weights: Array
    effective: float


@dataclass(frozen=True, eq=False)
class _Component(Parameter):
    rows: Rows | None = None


def rows_behind(model: Model) -> Rows | None:
    node = model.nodes.get(_COMPONENT)
    return node.rows if isinstance(node, _Component) else None


@dataclass(frozen=True, eq=False)
class _Fixed:
    distribution: Distribution

    def evaluate(self, values: Values, tally: Tally | None = None) -> Distribution:
        return self.distribution


@dataclass(frozen=True, eq=False)
class _Levels:
    """A discrete column, with a value for each component."""

    levels: Array

    def __call__(self, values: Values, tally: Tally | None) -> Array:
        return self.levels[values[_COMPONENT].astype(np.intp)]


@dataclass(frozen=True, eq=False)
class _Margin:
    """A column, given for each component its atom or NaN, its mean and its row of the root."""

    atoms: Array
    centres: Array
    root: Array
    scale: Scale
    grid: Grid | Ordinal | None

    def __call__(self, values: Values, tally: Tally | None) -> Array:
        component = values[_COMPONENT].astype(np.intp)
        spread = (self.root.T[:, component] * values[_SPREAD]).sum(axis=0)
        value = self.scale.value(self.centres[component] + spread)
        value = self.grid.value(value) if self.grid else value
        if np.isnan(self.atoms).all():
            return value
        return np.where(np.isnan(self.atoms)[component], value, self.atoms[component])


def empirical_nodes(table: Table, weights: Array) -> dict[str, Node]:
    """Nodes that give each column, made from a hidden component and hidden normal coordinates."""
    columns = read_columns({name: values[weights > 0] for name, values in table.items()})
    weights = weights[weights > 0] / weights.sum()
    if sum(not column.at_atom.all() for column in columns.values()) > limits.PARAMETER_ELEMENTS:
        # The model would refuse them, but after the fit.
        raise InputError(f"more than {limits.PARAMETER_ELEMENTS:,} parameters", KEY)
    first, generator = originals(columns.values()), Seed(0).generator()
    distinct = np.unique(first)
    picks, shares = thinned(np.bincount(first, weights)[distinct], _MOST_FITTED_ROWS)
    fitted = {name: _part(column, distinct[picks]) for name, column in columns.items()}
    functions = constraints.functions(fitted) if 1 < len(table) <= _MOST_RELATED else {}
    unrounded = {name: column.unrounded(generator) for name, column in columns.items()}
    for name, relation in reversed(functions.items()):
        value = relation(unrounded)
        unrounded[name] = np.where(np.isfinite(value), value, unrounded[name])
    for name, column in fitted.items():
        fitted[name] = dataclasses.replace(column, values=unrounded[name][distinct[picks]])
    relations, roots = _constrained(fitted, functions)
    return _nodes(relations, roots, shares, _independent_rows(unrounded, weights, first))


def _part(column: Column, rows: Array) -> Column:
    return dataclasses.replace(column, values=column.values[rows], rounding=column.rounding[rows])


def _independent_rows(table: Table, weights: Array, first: Array) -> Rows:
    """A chain is thinned to its autocorrelation time, and copies become one row."""
    time = max(autocorrelation_time(values[first]) for values in table.values())
    effective = min(
        1 / np.square(np.bincount(first, weights)).sum(), 1 / np.square(weights).sum() / time
    )
    spaced = np.arange(0, len(first), time).astype(int)
    merged = np.bincount(first[spaced], weights[spaced])
    distinct = np.flatnonzero(merged)
    rows, shares = evened(merged[distinct])
    most = min(_MOST_KEPT_ROWS, _MOST_KEPT_NUMBERS // len(table))
    order = Seed(0).generator().permutation(len(rows))[:most]
    kept = {name: values[distinct[rows[order]]] for name, values in table.items()}
    return Rows(kept, shares[order], float(effective))


def _constrained(
    columns: Mapping[str, Column], functions: Mapping[str, Relation]
) -> tuple[dict[str, Relation], dict[str, Column]]:
    """The relations that hold in every row, and the columns that they leave free."""
    relations, roots = dict(functions), dict(columns)

    def smooth() -> Table:
        return {name: column.values for name, column in roots.items() if column.smooth}

    def restate(found: Mapping[str, Relation], hidden: Table) -> None:
        relations.update(found)
        for name in found:
            del roots[name]
        roots.update({name: Column(v, 0 * v, np.zeros(0)) for name, v in hidden.items()})

    for name, relation in functions.items():
        free = {n: v for n, v in smooth().items() if n == name or n not in functions}
        restate(*constraints.broken_stick(name, relation, free) or ({name: relation}, {}))
    if len(roots) <= _MOST_RELATED:
        restate(*constraints.gaps({n: v for n, v in smooth().items() if n in columns}))
    return relations, roots


def _patterns(columns: dict[str, Column], weights: Array) -> tuple[Array, Array]:
    """The combinations of atoms, with NaN for none, and each row's.

    While the rows are too few to show them all, discrete columns become ordinal, in place.
    """

    def combinations(names: list[str]) -> tuple[Array, Array, Array]:
        codes = np.zeros(len(weights), int)
        for column in (columns[name] for name in names if columns[name].atoms.size):
            own = np.where(column.at_atom, np.searchsorted(column.atoms, column.values) + 1, 0)
            codes = np.unique(codes * (len(column.atoms) + 1) + own, return_inverse=True)[1]
        return np.unique(codes, return_index=True, return_inverse=True, return_counts=True)[1:]

    while True:
        index, pattern, counts = combinations([*columns])
        discrete = [name for name, c in columns.items() if len(c.atoms) > 1 and c.at_atom.all()]
        if (counts == 1).sum() <= max(_UNSEEN * len(pattern), 3) or not discrete:
            break
        widest = max(discrete, key=lambda name: len(columns[name].atoms))
        others = [name for name in columns if name != widest]
        # One that follows from the rest, as an indicator does, adds no pattern and must stay.
        if len(combinations(others)[0]) in (1, len(index)) and len(index) < len(pattern) / 2:
            break
        ordinal = Ordinal.of(columns[widest].values, weights)
        columns[widest] = dataclasses.replace(columns[widest], atoms=np.zeros(0), grid=ordinal)
    labels = [np.where(c.at_atom, c.values, np.nan)[index] for c in columns.values()]
    return np.stack(labels, axis=1), pattern


def _straightened(
    columns: Mapping[str, Column], weights: Array, pattern: Array
) -> tuple[dict[str, Relation], Mixture]:
    """The mixture for the columns themselves, or for their residuals if that fits better."""
    generator, table = Seed(0).spawn("grid").generator(), {}
    for name, column in columns.items():
        table[name] = values = np.where(column.at_atom, np.nan, column.values)
        if column.grid:
            off = ~column.at_atom
            values[off] = column.grid.spread_out(values[off], weights[off], generator)
    plain = fit_mixture(table, weights, pattern)
    smooth = [name for name, column in columns.items() if column.smooth]
    single = len(plain.patterns) == 1
    normal = {name: plain.scales[name].free(table[name])[0] for name in smooth if single}
    parents = {name: column.values for name, column in columns.items()}
    found = bends(parents, weights, smooth, normal) if len(table) <= _MOST_RELATED else {}
    if not found:
        return {}, plain
    effective, price = 1 / np.square(weights).sum(), 0.0
    for name, bend in found.items():
        del table[name]
        table[str(bend.relation.residual)] = bend.residuals
        price += (len(bend.relation.terms) - 2) * np.log(effective)
        price -= 2 * effective * (weights @ bend.log_slope)
    bent = fit_mixture(table, weights, pattern)
    if bent.gaussians.criterion + price < plain.gaussians.criterion:
        return {name: bend.relation for name, bend in found.items()}, bent
    return {}, plain


def _nodes(
    relations: dict[str, Relation], columns: dict[str, Column], weights: Array, rows: Rows
) -> dict[str, Node]:
    labels, pattern = _patterns(columns, weights)
    atoms = dict(zip(columns, labels.T, strict=True))
    # A lone value off the atoms has no spread to fit, and is one more level.
    for name, column in columns.items():
        if len(others := np.unique(column.values[~column.at_atom])) == 1:
            atoms[name] = np.where(np.isnan(atoms[name]), others[0], atoms[name])
    varying = {name: column for name, column in columns.items() if np.isnan(atoms[name]).any()}
    masses = np.bincount(pattern, weights)
    owners = np.arange(len(masses))
    nodes: dict[str, Node] = {}
    if varying:
        bent, mixture = _straightened(varying, weights, pattern)
        relations, fit, owners = relations | bent, mixture.gaussians, mixture.patterns
        masses, standard = fit.shares, Normal(lift(np.zeros(len(mixture.scales))), lift(1))
        nodes[_SPREAD] = Parameter(KEY, frozenset(), _Fixed(standard))
        for k, (name, scale) in enumerate(mixture.scales.items()):
            own = atoms.get(name, np.full(len(labels), np.nan))[owners]
            grid = columns[name].grid if name in columns else None
            margin = _Margin(own, fit.means[:, k], fit.roots[:, k], scale, grid)
            nodes[name] = Computed(KEY, frozenset([_COMPONENT, _SPREAD]), margin)
    nodes[_COMPONENT] = _Component(KEY, frozenset(), _Fixed(Categorical(lift(masses))), rows=rows)
    for name in (name for name in columns if name not in varying):
        nodes[name] = Computed(KEY, frozenset([_COMPONENT]), _Levels(atoms[name][owners]))
    return nodes | {name: Computed(KEY, each.parents, each) for name, each in relations.items()}
