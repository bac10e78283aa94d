"""Users' tables as candidates and readings."""

import dataclasses
import difflib
import re
from collections.abc import Mapping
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


def _choices(table: Table, variable: Variable) -> list[Array]:
    """Each of a variable's columns, spelt as its choices are; empty where a cell is missing."""
    assert variable.choices is not None
    choices = variable.choices.tolist()
    spelling = {choice.casefold(): choice for choice in choices} | {c: c for c in choices}

    def spelt(cell: str) -> str:
        text = _unguarded(cell)
        return spelling.get(text, spelling.get(text.casefold(), "" if text == "NA" else text))

    columns = table.columns[variable.name]
    return [np.array(list(map(spelt, table.texts(column))), str) for column in columns]


def _design_values(table: Table, variable: Variable) -> list[Array | None]:
    """A variable's value in each row, or None. Empty cells end a shorter array."""
    columns = table.columns[variable.name]
    if variable.is_text:
        values = table.spread(variable.name, _choices(table, variable), "")
        present = values != ""
    else:
        values = table.spread(variable.name, list(map(table.numbers, columns)), np.nan)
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
    return table.spread(name, list(numbers), np.nan), table.spread(name, list(sides), 0.0)


def with_data_file(problem: Problem, path: str | Path) -> Problem:
    folder = Folder(checksums=dict(problem.source.checksums))
    observations = problem.model.observations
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
