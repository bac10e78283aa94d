"""The one reader of tables, as spreadsheets, R and people write them.

The caller says which columns it hopes for. The header is the row that names the most of them,
under whichever separator finds the most, so titles and notes above it need no guessing.
"""

import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from boed import limits
from boed.arrays import Array
from boed.errors import InputError, located, suggestion
from boed.formula import is_name
from boed.scenario.files import Folder
from boed.scenario.notation import Notation

_SEPARATORS = ";\t,| "  # in a tie the earlier wins, so a lone column keeps its decimal commas
_ROWS_ABOVE_HEADER = 100
_SAMPLED_ROWS = 2000  # to find the decimal mark
_ELEMENT = re.compile(r"(.+?)((?:\[\d+(?:[,;]\d+)*\])+|(?:\.\d+)+\.)")  # t[0], t[0,1], R's t.0.
_SPREADSHEET_ERROR = re.compile(r"#[A-Z][A-Z/0]+[!?]|#[Nn]/?[A-Za-z]")
_SUMMARY = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_UNIT = re.compile(r"(?<=\S)\s*\([^()]*\)$")
_NUMERIC = re.compile(r"[-+−]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")

Records = Iterator[tuple[int, list[str]]]  # each row's line number and cells


@dataclass(frozen=True)
class Column:
    position: int
    element: tuple[int, ...]


def _positions(columns: Mapping[str, list[Column]]) -> set[int]:
    return {column.position for elements in columns.values() for column in elements}


def _folded(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def _heading(cell: str, verbatim: Collection[str] = ()) -> tuple[str, tuple[int, ...]]:
    """A header cell's name and element, without any unit."""
    cell = cell.strip().lstrip("#").strip()
    if cell not in verbatim:
        cell = _UNIT.sub("", cell)
    if cell not in verbatim and (indexed := _ELEMENT.fullmatch(re.sub(r"\s", "", cell))):
        return indexed[1], tuple(map(int, re.findall(r"\d{1,9}", indexed[2])))
    return cell, ()


class _Names:
    """Header cells to the names hoped for: as written first, then ignoring case and spaces."""

    def __init__(self, names: Collection[str], arrays: Collection[str]) -> None:
        self.names, self.arrays = names, arrays
        self.alike: dict[str, list[str]] = {}
        for name in names:
            self.alike.setdefault(_folded(name), []).append(name)

    def match(self, cell: str) -> tuple[str, tuple[int, ...]] | None:
        base, element = _heading(cell, self.names)
        options = self.alike.get(_folded(base), [])
        if len(options) > 1 and (element or base not in options):  # T and t[0], in one case
            fitting = [name for name in options if (name in self.arrays) == bool(element)]
            options = fitting or options
        options = [base] if base in options else options
        return (options[0], element) if len(options) == 1 else None

    def columns(self, header: list[str]) -> dict[str, list[Column]]:
        matches = {
            position: found for position, cell in enumerate(header) if (found := self.match(cell))
        }
        indexed = {name for name, element in matches.values() if element}
        columns: dict[str, list[Column]] = {}
        seen = set()
        for position, (name, element) in matches.items():
            if name in indexed and not element:  # t beside t[0] is T, in another case
                name = next((n for n in self.alike[_folded(name)] if n not in indexed), name)
            if (name, element) in seen:
                raise InputError(f"two columns are named '{header[position].strip()}'")
            seen.add((name, element))
            columns.setdefault(name, []).append(Column(position, element))
        return columns


@dataclass(frozen=True, eq=False)
class Table:
    """`rows` keeps the cells of the matched `columns`; the others are blank, to save memory."""

    file: str
    separator: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    columns: Mapping[str, list[Column]]

    def error(self, cause: str, row: int | None = None, column: Column | None = None) -> InputError:
        places = [] if row is None else [f"line {self.lines[row]}"]
        places += [f"column '{self.header[column.position].strip()}'"] if column else []
        return InputError(cause, ", ".join(places) or None, self.file)

    @property
    def unmatched(self) -> list[str]:
        matched = _positions(self.columns)
        return [
            cell.strip() for k, cell in enumerate(self.header) if k not in matched and cell.strip()
        ]

    def column(self, name: str) -> Column:
        if name not in self.columns:
            raise self.error(f"no column '{name}'{suggestion(name, self.unmatched)}")
        return self.columns[name][0]

    def texts(self, column: Column) -> list[str]:
        return [row[column.position].strip() for row in self.rows]

    def numbers(self, column: Column, cells: list[str] | None = None) -> Array:
        """A column's numbers, NaN where missing. `cells` stands in for its text."""
        numbers = np.empty(len(self.rows))
        for row, cell in enumerate(cells or self.texts(column)):
            try:
                numbers[row] = self._notation.number(cell)
            except InputError as error:
                raise self.error(error.cause, row, column) from None
        return numbers

    def complete(self, column: Column) -> Array:
        numbers = self.numbers(column)
        for row in np.flatnonzero(np.isnan(numbers)):
            raise self.error("a value is missing", int(row), column)
        return numbers

    def spread(self, name: str, cells: list[Array], blank: Any) -> Array:
        """The values of a name's columns, one for each element, as one array `(rows, *shape)`."""
        elements = [column.element for column in self.columns[name]]
        if len(set(map(len, elements))) > 1:
            raise self.error(f"the columns of '{name}' must all have the same number of indices")
        shape = tuple(max(indices) + 1 for indices in zip(*elements, strict=True))
        if math.prod(shape) != len(elements):
            raise self.error(
                f"the columns of '{name}' must count from 0 and leave none out:"
                f" {math.prod(shape)} are needed, and there are {len(elements)}"
            )
        values = np.full((len(self.rows), *shape), blank, dtype=np.result_type(*cells))
        for element, cell in zip(elements, cells, strict=True):
            np.moveaxis(values, 0, -1)[element] = cell
        return values

    @cached_property
    def _notation(self) -> Notation:
        matched = _positions(self.columns)
        sample = (row[position] for row in self.rows[:_SAMPLED_ROWS] for position in matched)
        return Notation(self.separator, sample)


def read_table(
    folder: Folder, name: str | Path, hoped_for: Collection[str], arrays: Collection[str] = ()
) -> Table:
    """`arrays` are those of the names hoped for that may have a column for each element."""
    text, file = folder.read_text(name, limits.TABLE_BYTES), str(folder.locate(name))
    names = _Names(hoped_for, arrays)
    with located(file=file):
        separator, header_line = _find_header(text, names)
        _check_length(_records(text, separator, header_line))
        header = _aligned_header(_records(text, separator, header_line), separator)
        with located(f"line {header_line}"):
            columns = names.columns(header)
        body = itertools.islice(_records(text, separator, header_line), 1, None)
        rows = _rows_by_line(body, header, _positions(columns), separator)
    return Table(file, separator, header, list(rows.values()), list(rows), columns)


def column_names(folder: Folder, name: str | Path) -> list[str]:
    """With no names to hope for, the header is the row with the most names over numbers."""
    top = "".join(_top_lines(folder.read_text(name, limits.TABLE_BYTES)))
    most, names = 0, []
    for separator in _SEPARATORS:
        with contextlib.suppress(csv.Error):
            for (_, above), (_, below) in itertools.pairwise(_records(top, separator, 1)):
                bases = [_heading(cell)[0] for cell in above if cell != "#" or separator != " "]
                pairs = zip(bases, map(str.strip, below), strict=False)
                count = sum(1 for base, cell in pairs if is_name(base) and _NUMERIC.fullmatch(cell))
                if count > most:
                    most, names = count, list(filter(is_name, bases))
    return names


def _check_length(records: Records) -> None:
    """Counted before any row is kept, since rows take far more memory than their text."""
    try:
        past_limit = next(itertools.islice(records, limits.TABLE_ROWS + 1, None), None)
    except csv.Error as error:
        raise InputError(f"cannot be read as a table: {error}; is a quote left open?") from None
    if past_limit:
        raise InputError(f"more than {limits.TABLE_ROWS:,} rows")


def _aligned_header(records: Records, separator: str) -> list[str]:
    """The first record, with each heading over its own column."""
    _, header = next(records)
    rows = (row for _, row in records)
    if (first := next(rows, None)) is None:
        return header
    if separator == " " and header[0] == "#" and len(first) == len(header) - 1:
        return header[1:]  # NumPy's savetxt writes its header as a comment
    numbered = enumerate(itertools.chain([first], rows), 1)
    if all(len(row) == len(header) + 1 and row[0] == str(number) for number, row in numbered):
        return ["", *header]  # R's write.table gives its row numbers no heading
    return header


def _rows_by_line(
    body: Records, header: list[str], kept: set[int], separator: str
) -> dict[int, list[str]]:
    named = max(position for position, cell in enumerate(header) if cell.strip()) + 1
    labelled = _folded(header[0]) == "name"  # a design may well be named "#1"
    rows, label = {}, ""
    for line, row in body:
        if row == header or (_is_comment(row) and not (labelled and any(row[1:]))):
            continue
        if any(map(str.strip, row[named:])):
            hint = "; with decimal commas, separate the columns by semicolons" * (separator == ",")
            raise InputError(f"{len(row)} cells under {named} headings{hint}", f"line {line}")
        rows[line] = cells = [""] * (max(kept, default=0) + 1)
        for position in kept:
            cells[position] = row[position] if position < len(row) else ""
        label = row[0].strip()
    if len(rows) > 2 and _SUMMARY.fullmatch(label):
        cause = f"a last row labelled '{label}' looks like a summary; delete or rename it"
        raise InputError(cause, f"line {max(rows)}")
    return rows


def _is_comment(row: list[str]) -> bool:
    return row[0].lstrip().startswith("#") and not _SPREADSHEET_ERROR.fullmatch(row[0].strip())


def _lines(text: str) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # StringIO takes 4 bytes a letter


def _top_lines(text: str) -> list[str]:
    return list(itertools.islice(_lines(text), _ROWS_ABOVE_HEADER))


def _records(text: str, separator: str, first_line: int) -> Records:
    lines = itertools.islice(_lines(text), first_line - 1, None)
    # A quote inside a comment must not open a cell.
    kept = ("\n" if k and line.startswith("# ") else line for k, line in enumerate(lines))
    reader = csv.reader(
        kept,
        delimiter=separator,
        skipinitialspace=True,
        strict=separator != " " and '" ' not in text,
    )
    for row in reader:
        if any(map(str.strip, row)):
            yield first_line - 1 + reader.line_num, row


def _find_header(text: str, names: _Names) -> tuple[str, int]:
    top = _top_lines(text)
    best, choice = (0, 0.0, False), None
    for separator, (number, line) in itertools.product(_SEPARATORS, enumerate(top, 1)):
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        cells = [cell for cell in cells if cell.strip()]
        count = len({found for cell in cells if (found := names.match(cell))})
        if separator == " " and count < len(cells) / 2:
            continue  # a sentence that happens to name a column
        if count and (fit := (count, float(separator != " "), not _is_comment(cells))) > best:
            best, choice = fit, (separator, number)
    if choice is None:
        first = next((line.strip() for line in top if line.strip()), None)
        start = f"the first line is {first[:80]!r}" if first else "the file is empty"
        wanted = ", ".join(list(names.names)[:12])
        raise InputError(f"no header names any of the columns {wanted}; {start}")
    return choice
