"""The draws from an earlier fit that `[prior]` names: a table, or columns given in Python."""

import difflib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from boed.arrays import Array
from boed.errors import InputError
from boed.scenario.files import Folder
from boed.scenario.tables import column_names, read_table


def draw_names(folder: Folder, draws: Any) -> list[str]:
    """Every parameter that the draws name. Stan ends the names of its own columns with `__`."""
    names = column_names(folder, draws) if isinstance(draws, str | Path) else draws
    return [name for name in dict.fromkeys(names) if name.lower() != "weight" and name[-2:] != "__"]


def read_draws(
    folder: Folder, draws: Any, wanted: Collection[str]
) -> tuple[dict[str, Array], Array]:
    """The wanted names that the draws hold, each `(rows, *shape)`, and the rows' weights."""
    if isinstance(draws, str | Path):
        columns = _from_table(folder, draws, wanted)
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


def _from_table(folder: Folder, path: str | Path, wanted: Collection[str]) -> dict[str, Array]:
    table = read_table(folder, path, {*wanted, "weight"}, wanted)
    columns = {
        name: table.spread(name, list(map(table.complete, elements)), np.nan)
        for name, elements in table.columns.items()
    }
    for name in wanted:
        if name not in columns and difflib.get_close_matches(name, table.unmatched, 1, 0.8):
            table.column(name)  # raises, naming the likely slip
    return columns
