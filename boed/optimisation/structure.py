"""Moving one variable's values to the nearest that keep its own rules."""

import numpy as np
import scipy

from boed.arrays import Array
from boed.model.variables import Variable


def snapped(variable: Variable, value: Array, rounding: np.ufunc = np.rint) -> Array:
    """Within bounds and on the grid. A choice is its position in the list."""
    value = np.clip(value, variable.low, variable.high)
    step = 1.0 if variable.choices is not None else variable.grid_step
    if step is None:
        return value
    last = np.floor((variable.high - variable.low) / step + 1e-9)
    steps = np.minimum(rounding(np.round((value - variable.low) / step, 9)), last)
    # Decimal rounding makes -3 + 32 * 0.05 the -1.4 that the user means.
    return np.round(variable.low + step * steps, 9 - int(np.floor(np.log10(step))))


def conform(variable: Variable, value: Array, pinned: Array) -> Array:
    """Elements that are `pinned` stay put, if the others can make room."""
    if variable.distinct:
        return _subset(variable, snapped(variable, value), pinned)
    for _ in range(30):
        if variable.min_gap is not None:
            value = _spaced(variable, value)
        if variable.total is None:
            return snapped(variable, value)
        value = _summing(variable, value, pinned)
        if variable.min_gap is None or not variable.breaks(value):
            break
    return value


def _subset(variable: Variable, value: Array, pinned: Array) -> Array:
    assert variable.choices is not None
    unused, chosen = list(range(len(variable.choices))), []
    for wanted in value.ravel()[np.argsort(~pinned.ravel(), kind="stable")]:
        chosen.append(unused[np.abs(np.array(unused) - wanted).argmin()])
        unused.remove(chosen[-1])
    return np.sort(chosen).reshape(value.shape).astype(float)


def _spaced(variable: Variable, value: Array) -> Array:
    assert variable.min_gap is not None
    step, gap = variable.grid_step, variable.min_gap
    if step:
        gap = step * np.ceil(gap / step - 1e-9)
    offsets = gap * np.arange(value.shape[-1])
    least = np.maximum.accumulate(variable.low - offsets, axis=-1)
    ceilings = snapped(variable, variable.high) - offsets
    most = np.minimum.accumulate(ceilings[..., ::-1], axis=-1)[..., ::-1]
    rows = (np.sort(value) - offsets).reshape(-1, value.shape[-1])
    level = np.array([scipy.optimize.isotonic_regression(row).x for row in rows]).reshape(
        value.shape
    )
    value = snapped(variable, np.clip(level, least, most) + offsets)
    if step:  # rounding may have closed a gap
        reopened = np.maximum.accumulate(value - offsets, axis=-1) + offsets
        value = snapped(variable, reopened, np.ceil)
    return value


def _summing(variable: Variable, value: Array, pinned: Array) -> Array:
    assert variable.total is not None
    value, top = snapped(variable, value), snapped(variable, variable.high)
    for movable in (~pinned, np.ones_like(pinned)):
        for _ in range(value.size + 1):
            missing = variable.total - value.sum()
            if abs(missing) <= 1e-13 * np.abs(value).sum():
                break
            # In proportion to what each element has, so that empty ones stay empty.
            room = movable * (top - value if missing > 0 else value - variable.low)
            share = (room > 0) * (value - variable.low + 1e-9 * room)
            if not share.any():
                break
            value = np.clip(value + missing * share / share.sum(), variable.low, top)
    if (step := variable.grid_step) is None:
        return value
    floor = snapped(variable, value, np.floor)
    short = round((variable.total - floor.sum()) / step)
    floor.flat[np.argsort(floor - value, axis=None, kind="stable")[: max(short, 0)]] += step
    return snapped(variable, floor)
