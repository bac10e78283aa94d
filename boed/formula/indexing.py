"""NumPy's indexing rules, applied to a value's own axes and never to its draw axes."""

from collections.abc import Sequence

import numpy as np

from boed.arrays import Array, own_shape, varies
from boed.errors import InputError
from boed.formula.functions import check_size, common_shape

Subscript = Array | slice | None


def index(value: Array, subscripts: Sequence[Subscript]) -> Array:
    shape = own_shape(value)
    if sum(subscript is not None for subscript in subscripts) > len(shape):
        held = f"an array of shape {list(shape)}" if shape else "a single number"
        raise InputError(f"too many indices for {held}")
    if (
        len(subscripts) == 1
        and isinstance(first := subscripts[0], np.ndarray)
        and first.shape == (1, 1)
    ):
        position = first.item()
        if isinstance(position, float) and position.is_integer() and 0 <= position < shape[0]:
            return value[int(position)]  # the usual case, and a view
    check_size((1,) * (len(shape) + sum(subscript is None for subscript in subscripts)))
    # Slices and new axes first: they keep every axis in place for the arrays that follow.
    value = value[tuple(slice(None) if isinstance(s, np.ndarray) else s for s in subscripts)]
    arrays = {
        axis: _positions(subscript, value.shape[axis])
        for axis, subscript in enumerate(subscripts)
        if isinstance(subscript, np.ndarray)
    }
    if not arrays:
        return value
    picked = common_shape(*(own_shape(positions) for positions in arrays.values()))
    check_size(picked + tuple(n for axis, n in enumerate(own_shape(value)) if axis not in arrays))
    if not any(varies(positions) for positions in arrays.values()):
        whole = slice(None)
        return value[
            tuple(arrays[a][..., 0, 0] if a in arrays else whole for a in range(len(subscripts)))
        ]
    return _gather(value, arrays, len(picked))


def _gather(value: Array, arrays: dict[int, Array], depth: int) -> Array:
    """Index with positions that differ between draws."""
    axes = list(arrays)
    front = np.moveaxis(value, [*axes, -2, -1], range(len(axes) + 2))
    inner, outer = np.arange(value.shape[-2])[:, None], np.arange(value.shape[-1])
    gathered = np.moveaxis(front[(*arrays.values(), inner, outer)], (depth, depth + 1), (-2, -1))
    adjacent = axes[-1] - axes[0] == len(axes) - 1
    start = axes[0] if adjacent else 0
    return np.moveaxis(gathered, range(depth), range(start, start + depth))


def _positions(subscript: Array, length: int) -> Array:
    if subscript.dtype.kind == "b":
        if varies(subscript) or own_shape(subscript) != (length,):
            raise InputError(
                "a condition used as an index must match the axis and not depend on parameters;"
                " use where(condition, a, b)"
            )
        return np.flatnonzero(subscript)[:, None, None]
    if subscript.dtype.kind == "U" or (subscript != np.floor(subscript)).any():
        raise InputError("an index must be a whole number")
    outside = subscript[(subscript < -length) | (subscript >= length)]
    if outside.size:
        raise InputError(
            f"index {outside[0]:g} is out of range for {length} elements, which count from 0"
        )
    return subscript.astype(np.intp)
