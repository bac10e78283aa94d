"""Users' tables as candidates, readings and prior draws."""

import dataclasses
import difflib
import itertools
import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from boed import limits
from boed.arrays import Array
from boed.errors import InputError, located, suggestion
from boed.model.nodes import Observation
from boed.model.problem import Problem
from boed.model.readings import Readings, Row
from boed.model.variables import Design, Variable
from boed.scenario.files import Folder
from boed.scenario.tables import Column, Table, read_table

_SIDES = {"<": -1.0, "≤": -1.0, ">": 1.0, "≥": 1.0}


def _unguarded(text: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return re.sub(r"^'(?=['=+\-@#\t\r])", "", text)


def _spread(table: Table, name: str, cells: list[Array], blank: Any) -> Array:
    """Columns of elements as one array, `(rows, *shape)`."""
    columns = table.columns[name]
    if len({len(column.element) for column in columns}) > 1:
        raise table.error(f"the columns of '{name}' must all have the same number of indices")
    shape = tuple(max(indices) + 1 for indices in zip(*(c.element for c in columns), strict=True))
    if math.prod(shape) != len(columns):
        raise table.error(
            f"the columns of '{name}' must count from 0 and leave none out:"
            f" {math.prod(shape)} are needed, and there are {len(columns)}"
        )
    values = np.full((len(table.rows), *shape), blank, dtype=np.result_type(*cells))
    for column, cell in zip(columns, cells, strict=True):
        np.moveaxis(values, 0, -1)[column.element] = cell
    return values


def _design_values(table: Table, variable: Variable) -> list[Array | None]:
    """A variable's value in each row, or None. Empty cells end a shorter array."""
    columns = table.columns[variable.name]
    if variable.is_text:
        assert variable.choices is not None
        spelling = {choice.casefold(): choice for choice in variable.choices.tolist()}
        spelling |= {choice: choice for choice in variable.choices.tolist()}
        cells = [
            np.array(
                [
                    spelling.get(t, spelling.get(t.casefold(), "" if t == "NA" else t))
                    for t in map(_unguarded, table.texts(c))
                ],
                str,
            )
            for c in columns
        ]
        values = _spread(table, variable.name, cells, "")
        present = values != ""
    else:
        values = _spread(
            table, variable.name, [table.numbers(column) for column in columns], np.nan
        )
        present = ~np.isnan(values)
    if values.ndim - 1 > len(variable.shape):
        raise table.error(f"'{variable.name}' has size {list(variable.shape)}: too many indices")
    found: list[Array | None] = []
    for row in range(len(table.rows)):
        value, there = values[row, ...], present[row, ...]
        if not there.any():
            found.append(None)
            continue
        if not there.all():
            used = tuple(slice(last + 1) for last in np.argwhere(there).max(axis=0))
            if not there[used].all():
                raise table.error(f"'{variable.name}' has an empty cell before its end", row)
            value = value[used]
        found.append(value.reshape((1,) * (len(variable.shape) - value.ndim) + value.shape))
    return found


def _arrays(problem: Problem) -> list[str]:
    return [name for name, variable in problem.variables.items() if variable.shape]


def read_candidates(problem: Problem, folder: Folder, path: str | Path) -> dict[str, Design]:
    table = read_table(folder, path, {"name", *problem.variables}, _arrays(problem))
    if not 0 < len(table.rows) <= limits.CANDIDATES:
        raise table.error(f"expected between 1 and {limits.CANDIDATES:,} candidates")
    for name in problem.variables:
        table.column(name)
    values = {name: _design_values(table, variable) for name, variable in problem.variables.items()}
    names = table.texts(table.column("name")) if "name" in table.columns else [""] * len(table.rows)
    candidates: dict[str, Design] = {}
    for row, name in enumerate(names):
        name = _unguarded(name) or f"row {row + 1}"
        if name in candidates:
            raise table.error(f"a second candidate is named '{name}'", row)
        given = {key: column[row] for key, column in values.items() if column[row] is not None}
        with located(file=table.file):
            candidates[name] = problem.read_design(given, f"line {table.lines[row]}")
    return candidates


def _observed_values(table: Table, name: str) -> tuple[Array, Array]:
    def side_and_number(column: Column) -> tuple[Array, Array]:
        texts = table.texts(column)
        numbers = table.numbers(
            column, [text.lstrip("<>≤≥= ") if text[:1] in _SIDES else text for text in texts]
        )
        sides = np.array([_SIDES.get(text[:1], 0.0) for text in texts])
        for row in np.flatnonzero((sides != 0) & np.isnan(numbers)):
            raise table.error("a censored reading needs its limit, as in <0.5", int(row), column)
        return numbers, sides

    numbers, sides = zip(*map(side_and_number, table.columns[name]), strict=True)
    return _spread(table, name, list(numbers), np.nan), _spread(table, name, list(sides), 0.0)


def with_data_file(problem: Problem, path: str | Path) -> Problem:
    folder, observations = (
        Folder(checksums=dict(problem.source.checksums)),
        problem.model.observations,
    )
    known = [*problem.variables, *observations]
    table = read_table(folder, path, known, [*_arrays(problem), *observations])
    if not table.columns.keys() & observations:
        table.column(observations[0])
    for heading in table.unmatched:  # other columns are notes, unless they look like a slip
        for meant in difflib.get_close_matches(heading, set(known) - table.columns.keys(), 1, 0.8):
            raise table.error(f"unknown column '{heading}'; did you mean '{meant}'?")
    designs = {
        n: _design_values(table, v) for n, v in problem.variables.items() if n in table.columns
    }
    observed = {
        name: _observed_values(table, name) for name in observations if name in table.columns
    }
    rows = []
    for row, line in enumerate(table.lines):
        design = {
            name: value for name, values in designs.items() if (value := values[row]) is not None
        }
        seen = [name for name, (values, _) in observed.items() if not np.isnan(values[row]).all()]
        values, sides = ({name: observed[name][part][row, ...] for name in seen} for part in (0, 1))
        rows.append(Row(table.file, f"line {line}", design, values, sides))
    source = dataclasses.replace(problem.source, checksums=folder.checksums)
    return _with_rows(dataclasses.replace(problem, source=source), rows)


def with_outcome(
    problem: Problem, design: Mapping[str, Any], outcome: Mapping[str, Any]
) -> Problem:
    """Add one experiment's readings. An observation with repeats has them along a first axis."""
    values = problem.read_design(design)
    shared: dict[str, Array] = {}
    repeated: list[dict[str, Array]] = []
    for name, given in outcome.items():
        node = problem.model.nodes.get(name)
        if not isinstance(node, Observation):
            raise InputError(
                f"unknown observation '{name}'{suggestion(name, problem.model.observations)}"
            )
        try:
            array = np.asarray(given, dtype=float)
        except (TypeError, ValueError):
            raise InputError("expected numbers, with NaN for a missing one", name) from None
        if node.repeats is not None and array.ndim:
            repeated += [{name: array[k, ...]} for k in range(len(array))]
        else:
            shared[name] = array
    rows = []
    for readings in [shared, *repeated]:
        seen = {name: value for name, value in readings.items() if not np.isnan(value).all()}
        sides = {name: np.zeros(value.shape) for name, value in seen.items()}
        rows += [Row(None, "outcome", values, seen, sides)] if seen else []
    return _with_rows(problem, rows)


def _with_rows(problem: Problem, rows: list[Row]) -> Problem:
    with np.errstate(all="ignore"):
        return dataclasses.replace(
            problem, data=Readings(problem.model, [*problem.data.rows, *rows])
        )


def read_draws(
    folder: Folder, draws: Any, wanted: Collection[str]
) -> tuple[dict[str, Array], Array]:
    """The wanted names that the draws hold, each `(rows, *shape)`, and the rows' weights."""
    if isinstance(draws, str | Path):
        table = read_table(folder, draws, {*wanted, "weight"}, wanted)
        columns = {
            name: _spread(table, name, [table.complete(column) for column in own], np.nan)
            for name, own in table.columns.items()
        }
        for name in wanted:
            if name not in columns and difflib.get_close_matches(name, table.unmatched, 1, 0.8):
                table.column(name)
    else:
        try:
            columns = {n: np.asarray(draws[n], float) for n in (*wanted, "weight") if n in draws}
        except (TypeError, ValueError):
            raise InputError("expected a file name, or columns of numbers by name") from None
    lengths = {len(values) if values.ndim else 0 for values in columns.values()}
    weights = None if "weight" in wanted else columns.pop("weight", None)
    if not columns or len(lengths) > 1 or not all(np.isfinite(v).all() for v in columns.values()):
        raise InputError("expected a column of finite numbers, of one length, for each parameter")
    weights = np.ones(lengths.pop()) if weights is None else weights
    if not ((weights >= 0) & (weights < np.inf)).all() or np.count_nonzero(weights) < 2:
        raise InputError("expected at least two rows that have weight, and no negative weight")
    return columns, weights / weights.max()


def draw_names(folder: Folder, draws: Any) -> list[str]:
    """Every parameter that the draws name. The header is the line above the first numbers."""
    if isinstance(draws, str | Path):
        text = folder.read_text(draws, limits.TABLE_BYTES)[:100_000]
        lines = [line for line in text.splitlines() if re.search(r"\w", line) and line[0] != "#"]
        above = itertools.takewhile(lambda line: re.search(r"[^\W\deE]", line), lines)
        draws = re.findall(r"(?<![\w.])[^\W\d]\w*", ["", *above][-1])
    return [name for name in dict.fromkeys(draws) if name.lower() != "weight" and name[-2:] != "__"]
