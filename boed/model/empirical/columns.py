"""What repeats in a table of draws, and why: atoms, grids, rounding, and a sampler's copies."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from boed.arrays import Array
from boed.sampling import Seed

_FEW_VALUES = 20
_NEIGHBOURS = 10  # distinct values on each side, whose counts show how often values repeat anyway
_WIDEST_GRID = 1e4  # steps between the quartiles; finer grids are large numbers, rounded
_LONG = 5  # significant digits that nobody would choose for a level
_RECURRENCES = 4  # of the average value, in different rows, that make a column one of levels
_CLEAR_GAP = 10  # between levels, in last digits; closer ones recur because they are rounded
_LEAST_ATOM = 5  # rows
_NO_COPIES, _SOME_COPIES = 0.002, 0.05  # shares of the rarer values that come more than once
_BEYOND_COPIES = 8  # times the 99th percentile of the counts, which uneven weights seldom reach
_DOUBLE_DIGITS = 15
_UNEVEN = 0.05  # relative variance of weights that biases no estimate of entropy
_SORTED = 20  # a column that takes this share of the table to forget its past is sorted, no chain


@dataclass(frozen=True)
class Grid:
    """Values `origin + k * step`. Value k stands for the stretch from k to k + 1 of a real line."""

    origin: float
    step: float
    least: float

    def value(self, position: Array) -> Array:
        return np.maximum(self.origin + self.step * np.floor(position), self.least).round(12)

    def position(self, value: Array) -> Array:
        return np.rint((value - self.origin) / self.step)

    def spread_out(self, values: Array, weights: Array, generator: np.random.Generator) -> Array:
        """Positions within each value's stretch, leaning towards its commoner neighbour.

        Spread evenly, they would give a fit whose variance is a sixth of a step too large.
        """
        cells, cell = np.unique(self.position(values), return_inverse=True)
        log_mass = np.log(np.bincount(cell, weights))
        slope = np.gradient(log_mass, cells)[cell] + 1e-9
        return cells[cell] + np.log1p(generator.random(len(cell)) * np.expm1(slope)) / slope


@dataclass(frozen=True, eq=False)
class Ordinal:
    """A few levels, each standing for a stretch of a normal variable that has its chance."""

    levels: Array
    edges: Array  # the chance of being below each level, and then 1

    @classmethod
    def of(cls, values: Array, weights: Array) -> "Ordinal":
        levels, level = np.unique(values, return_inverse=True)
        return cls(levels, np.r_[0, np.cumsum(np.bincount(level, weights / weights.sum()))])

    def value(self, position: Array) -> Array:
        return self.levels[np.searchsorted(self.edges[1:-1], special.ndtr(position))]

    def spread_out(self, values: Array, weights: Array, generator: np.random.Generator) -> Array:
        level = np.searchsorted(self.levels, values)
        chance = generator.uniform(self.edges[level], self.edges[level + 1])
        return special.ndtri(np.clip(chance, 1e-12, 1 - 1e-12))


@dataclass(frozen=True, eq=False)
class Column:
    """`rounding` is each value's last printed digit, and 0 where the value is exact."""

    values: Array
    rounding: Array
    atoms: Array
    grid: Grid | Ordinal | None = None

    @classmethod
    def of(cls, values: Array) -> "Column":
        distinct, counts = np.unique(values, return_counts=True)
        starts = np.r_[True, values[1:] != values[:-1]]
        runs, digits = np.unique(values[starts], return_counts=True)[1], _digits(distinct)
        rounding = _rounding(values, distinct, digits)
        short_chain = len(distinct) > _LONG and runs.max() == 1 and np.median(digits) >= _LONG
        if len(distinct) <= min(_FEW_VALUES, max(len(values) // 2, 1)) and not short_chain:
            return cls(values, 0 * values, distinct)
        if grid := _grid(values, distinct, rounding.max()):
            return cls(values, 0 * values, distinct[_heaps(grid.position(distinct), counts)], grid)
        atoms = distinct[_atoms(distinct, counts, runs, digits)]
        return cls(values, np.where(np.isin(values, atoms), 0, rounding), atoms)

    @property
    def at_atom(self) -> Array:
        return np.isin(self.values, self.atoms)

    @property
    def smooth(self) -> bool:
        return not (self.grid or self.atoms.size)

    def unrounded(self, generator: np.random.Generator) -> Array:
        """The values, spread over all that would have been printed alike."""
        floor, ceiling = sides(self.values)
        shift = self.rounding * generator.uniform(-0.5, 0.5, len(self.values))
        outside = (self.values + shift < floor) | (self.values + shift > ceiling)
        return self.values + np.where(outside, -shift, shift)


def read_columns(table: Mapping[str, Array]) -> dict[str, Column]:
    """Also finds columns with many levels on no grid, which recur while other columns move on."""
    columns = {name: Column.of(values) for name, values in table.items()}
    rows = len(np.unique(_keys(table.values())))
    for name, column in columns.items():
        values, distinct = column.values, np.unique(column.values)
        if column.grid or column.at_atom.all():
            continue
        # A lone column has only the count of its rows to tell levels from resampled draws.
        chances = rows if len(table) > 1 else len(values) / _NEIGHBOURS
        recurs = min(chances, np.count_nonzero(np.diff(values))) > _RECURRENCES * len(distinct)
        if recurs and np.median(np.diff(distinct)) > _CLEAR_GAP * np.median(column.rounding):
            columns[name] = Column(values, 0 * values, distinct)
    return columns


def _keys(columns: Iterable[Array]) -> Array:
    """Each row as one value, to be compared whole."""
    table = np.stack(list(columns), axis=1)
    return table.view(f"V{8 * table.shape[1]}").ravel()


def sides(values: Array) -> tuple[float, float]:
    """A column that never crosses 0 or 1 keeps to its side."""
    least, most = values.min(), values.max()
    ceiling = 1.0 if least >= 0 and most <= 1 else 0.0 if most <= 0 else np.inf
    return 0.0 if least >= 0 else -np.inf, ceiling


def _magnitude(values: Array) -> Array:
    return np.floor(np.log10(np.maximum(np.abs(values), 1e-290)))


def _digits(values: Array) -> Array:
    """How many significant digits each value has."""
    mantissa, digits = values / 10 ** _magnitude(values), np.ones(len(values))
    for decimals in range(_DOUBLE_DIGITS - 1):
        digits += np.abs(mantissa.round(decimals) - mantissa) > 1e-14
    return digits * (values != 0)


def _rounding(values: Array, distinct: Array, digits: Array) -> Array:
    """Whether printed to so many decimals or significant digits, or held in single precision."""
    finest = (_magnitude(distinct) + 1 - digits)[distinct != 0].min(initial=0)
    unit = 10 ** np.maximum(finest, _magnitude(values) + 1 - digits.max())
    single = values.astype(np.float32)
    return np.maximum(unit, np.abs(np.spacing(single))) if (single == values).all() else unit


def _grid(values: Array, distinct: Array, unit: float) -> Grid | None:
    """Whole numbers, or steps coarser than the last digit: steps of 0.01 are only rounding."""
    if len(distinct) < 2:
        return None
    offsets, gaps = distinct - distinct[0], np.diff(distinct)
    if (distinct % 1 == 0).all() and offsets[-1] < 2**53:
        step = float(np.gcd.reduce(offsets.astype(np.int64))) if len(gaps) > _FEW_VALUES else 1.0
    else:
        step = offsets[-1] / np.rint(gaps / gaps.min()).sum()
        slack = max(unit if unit < step / 100 else 0, 1e-6 * step)
        misses = np.abs(offsets - step * np.rint(offsets / step))
        if step < 1.5 * unit or not misses.max() <= slack or step < 1e-9 or len(gaps) < _LONG:
            return None
    if np.ptp(np.quantile(values, [0.25, 0.75])) > _WIDEST_GRID * step:
        return None
    origin = distinct[0] - step * np.floor(distinct[0] / step + 1e-6)
    least = -np.inf if distinct[0] < 0 else min(distinct[0], origin if origin > 1e-9 else step)
    return Grid(origin, step, least)


def _heaps(positions: Array, counts: Array) -> Array:
    """Points of a grid that are far commoner than those beside them, as inflated zeros are."""
    adjacent = np.diff(positions) == 1
    beside = np.maximum(np.r_[0, counts[:-1] * adjacent], np.r_[counts[1:] * adjacent, 0])
    return (counts > 1.5 * beside) & (counts - beside > 4 * np.sqrt(counts + beside))


def _atoms(distinct: Array, counts: Array, runs: Array, digits: Array) -> Array:
    """Values far commoner than their neighbours, unless a stuck chain or resampling explains it."""
    windows = sliding_window_view(np.pad(counts, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    often, usual = counts >= _LEAST_ATOM, np.ones(len(counts))
    usual[often] = np.quantile(windows[often], 0.75, axis=1)
    # Round values were chosen by someone. The limits keep out those that end in zeros by chance.
    typical = np.median(digits)
    chosen = digits <= max(typical - _LONG, min(typical - 2, 2), 0)
    # A sampler that copies one row many times copies many others a few times.
    copied = (counts[~often] > 1).mean() if not often.all() else 1.0
    beyond_copies = counts > _BEYOND_COPIES * np.quantile(counts, 0.99, method="lower")
    recurs = (runs >= _LEAST_ATOM) & (beyond_copies | (copied < _SOME_COPIES))
    unexplained = (copied < _NO_COPIES) | (beyond_copies & (counts > 0.1 * counts.sum()))
    return often & (counts > 3 * usual + 1) & (chosen | recurs | unexplained)


def originals(columns: Iterable[Column]) -> Array:
    """For each row, the first row of which it is a copy. Coarse values coincide by chance."""
    columns = list(columns)
    first = np.arange(len(columns[0].values))
    log_cells = np.zeros(len(first))
    for column in columns:
        spread = np.ptp(np.quantile(np.unique(column.values), [0.25, 0.75]))
        inexact = column.rounding > 0
        log_cells[inexact] += np.log(np.maximum(spread / column.rounding[inexact], 1))
    fine = np.flatnonzero(log_cells > np.log(len(first)))
    keys = _keys(column.values[fine] for column in columns)
    _, index, inverse = np.unique(keys, return_index=True, return_inverse=True)
    first[fine] = fine[index[inverse]]
    return first


def normal_scores(values: Array) -> Array:
    """Standard normal quantiles in the order of the values; equal values share one."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return special.ndtri((np.cumsum(counts) - counts / 2) / len(values))[inverse]


def autocorrelation_time(values: Array) -> float:
    """Rows of a chain that are worth one independent draw, summed up to where noise takes over."""
    count, scores = len(values), normal_scores(values)
    spectrum = np.fft.rfft(scores - scores.mean(), 2 * count)
    covariances = np.fft.irfft(np.abs(spectrum) ** 2)[:count]
    correlations = covariances / max(covariances[0], 1e-300)
    lags = int(np.argmax(correlations < 3 / np.sqrt(count)))
    time = 1 + 2 * correlations[1:lags].sum()
    return float(time) if time < count / _SORTED else 1.0


def evened(weights: Array) -> tuple[Array, Array]:
    """Rows with nearly equal weights: light ones are dropped by chance, or else made heavier."""
    for level in np.geomspace(max(weights.min(), 1e-3 * weights.max()), weights.max(), 30):
        chances, raised = np.minimum(weights / level, 1), np.maximum(weights, level)
        if chances.sum() * (chances @ raised**2) < (1 + _UNEVEN) * weights.sum() ** 2:
            break
    rows = np.flatnonzero(Seed(0).spawn("evened").generator().random(len(weights)) < chances)
    return rows, raised[rows]


def thinned(weights: Array, most: int) -> tuple[Array, Array]:
    """At most so many rows, none twice, with weights that keep their distribution and sum to 1."""
    weights = weights / weights.sum()
    if len(weights) <= most:
        return np.arange(len(weights)), weights
    order = Seed(0).generator().permutation(len(weights))
    picks = np.searchsorted(np.cumsum(weights[order]), (np.arange(most) + 0.5) / most)
    rows, counts = np.unique(order[picks], return_counts=True)
    return rows, counts / most
