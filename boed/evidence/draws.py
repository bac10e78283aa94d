"""Weighted draws of the parameters, and a memory of them for designs that share random numbers."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from boed.arrays import Array, Shape
from boed.evidence.meter import Meter

_MOST_ELEMENTS = 2**23

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Draws:
    """`z` is `(dimension, n_inner, n_outer)`; `state` and `log_weight` have the draw axes alone.

    `known` keeps the values that no design can change, once they have been computed.
    """

    z: Array
    state: Array
    log_weight: Array
    pinned: Mapping[str, tuple[Array, Array]] = field(default_factory=dict)
    known: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self.z.shape[1:], self.state.shape)

    def rows(self, part: slice | Array) -> "Draws":
        """Some of a column of draws."""
        return Draws(self.z[:, part], self.state[part], self.log_weight[part])

    def columns(self, part: slice | Array) -> "Draws":
        """Some of a row of draws."""
        return Draws(self.z[..., part], self.state[:, part], self.log_weight[:, part])

    def transposed(self) -> "Draws":
        return Draws(self.z.swapaxes(1, 2), self.state.T, self.log_weight.T)


_memory: OrderedDict[Hashable, tuple[Any, int, float]] = OrderedDict()
_lock = threading.Lock()
_held = 0


def remembered(key: Hashable, elements: int, meter: Meter, make: Callable[[], T]) -> T:
    """`make()`, kept if it is small. Its work is counted every time, so plans stay repeatable."""
    global _held
    with _lock:
        entry = _memory.get(key)
        if entry:
            _memory.move_to_end(key)
    if entry:
        meter.add(entry[2])
        return entry[0]
    before = meter.work
    value, elements = make(), elements + 1000
    with _lock:
        if elements <= _MOST_ELEMENTS // 16 and key not in _memory:
            _memory[key] = value, elements, meter.work - before
            _held += elements
            while _held > _MOST_ELEMENTS:
                _held -= _memory.popitem(last=False)[1][1]
    return value
