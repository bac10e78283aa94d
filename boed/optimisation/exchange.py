"""Exchange: moving one setting, or one point of a set, to anywhere in its range.

Gradients cannot carry a reading from one cluster of times to another, or change a choice.
"""

import numpy as np

from boed.arrays import Array
from boed.optimisation.space import Point, Space
from boed.optimisation.state import Search

_SPREAD = 8
_PATIENCE = 16  # settings in a row with no gain that shows, after which sweeping is a waste


def groups(space: Space) -> list[Array]:
    """Positions that move together: the rows of a narrow table, and otherwise single values."""
    found = []
    for variable in space.variables:
        positions = np.arange(space.size)[space.spans[variable.name]]
        points = (
            len(variable.shape) == 2 and 1 < variable.shape[1] <= 3 and variable.min_gap is None
        )
        found += list(positions.reshape(-1, variable.shape[1] if points else 1))
    return [group for group in found if space.free[group].any()]


def _moves(search: Search, group: Array) -> list[Point]:
    space, generator, k = search.space, search.generator, group[0]
    unit, variable = space.unit(search.best), space.owner[k]
    count = round((space.high[k] - space.low[k]) / space.step[k]) + 1 if space.step[k] else np.inf
    if len(group) == 1 and count <= (32 if space.choice[k] else _SPREAD + 4):
        targets = [space.unit(space.low + step * space.step)[group] for step in range(int(count))]
    else:
        spread = (np.arange(_SPREAD)[:, None] + generator.random((_SPREAD, len(group)))) / _SPREAD
        siblings = np.unique(
            np.round(unit[space.spans[variable.name]].reshape(-1, len(group)) * 12),
            axis=0,
            return_index=True,
        )[1]
        others = unit[space.spans[variable.name]].reshape(-1, len(group))[
            generator.permutation(siblings)[:6]
        ]
        corners = (
            np.round(generator.random((2, len(group))))
            if len(group) > 1
            else np.array([[0.0], [1.0]])
        )
        targets = [*generator.permuted(spread, axis=0), *others, *corners]
    pinned, moves = np.isin(np.arange(space.size), group), []
    for target in targets:
        moved = unit.copy()
        moved[group] = target
        if np.abs(target - unit[group]).max() > 0.02 * space.real[k]:
            moves.append(
                space.feasible(np.where(pinned, space.from_unit(moved), search.best), pinned)
            )
    return [move for move in moves if move is not None]


def exchange(search: Search, until: float) -> None:
    """Sweep until nothing moves, judging more precisely each time that little does."""
    units, slow = groups(search.space), search.setup.slow
    level = 0 if slow else 2 + (search.affordable(0, until) > 500 * len(units))
    while units:
        moved = idle = 0
        for number in search.generator.permutation(len(units)):
            if search.affordable(level, until) < 3 or idle >= _PATIENCE:
                return
            holder = search.best
            ranked = search.race(
                [holder, *_moves(search, units[number])],
                max(level - 1, 0),
                until,
                first_level=max(level - 2, 0),
                adopt=False,
            )
            won = ranked[0] is not holder and search.challenge(ranked[0], level, 1.5 * (not slow))
            search.archive += [holder] if won else ranked[1:2] * (len(units) == 1)
            moved, idle = moved + won, 0 if won else idle + 1
        if not moved and (slow or level >= 3):
            return
        level += not slow and moved <= len(units) // 4 and level < 3
