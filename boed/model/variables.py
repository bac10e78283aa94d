"""Design variables: what the experimenter may choose."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from boed import limits
from boed.arrays import Array, Shape
from boed.errors import InputError
from boed.model.nodes import shown

Design = dict[str, Array]

_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Variable:
    """A choice has `choices`; every other variable has `low` and `high`, of its own shape."""

    name: str
    shape: Shape
    low: Array
    high: Array
    integer: bool = False
    step: float | None = None
    log: bool = False
    min_gap: float | None = None
    total: float | None = None
    choices: Array | None = None
    distinct: bool = False
    unit: str = ""

    @property
    def is_text(self) -> bool:
        return self.choices is not None and self.choices.dtype.kind == "U"

    @property
    def grid_step(self) -> float | None:
        return self.step or (1.0 if self.integer else None)

    def read(self, value: Any) -> Array:
        """A user's value as an array. It may break bounds, but must be of the right kind."""
        try:
            array = np.asarray(value)
        except ValueError:
            raise InputError("the rows of an array must all have one length") from None
        if self.is_text:
            array = array.astype(str)
        elif array.dtype.kind not in "iufb" or not np.isfinite(array).all():
            raise InputError(f"expected finite numbers, not {str(value)[:60]!r}")
        else:
            array = array.astype(float)
        if array.ndim == 0 and self.shape == (1,):
            array = array[None]
        if array.ndim != len(self.shape) or not 0 < array.size <= limits.DESIGN_ELEMENTS:
            wanted = f"an array like size {list(self.shape)}" if self.shape else "a single value"
            found = f"shape {list(array.shape)}" if array.ndim else "a single value"
            most = f" (at most {limits.DESIGN_ELEMENTS:,} values)" * (array.size > limits.DESIGN_ELEMENTS)
            raise InputError(f"expected {wanted}{most}, not {found}")
        return array

    def plain(self, value: Array) -> Any:
        """The value as Python numbers, lists or text."""
        listed = self.choices is not None and not self.is_text and (self.choices % 1 == 0).all()
        whole = (self.integer or listed) and (value % 1 == 0).all() and (abs(value) < 2**53).all()
        return (value.astype(int) if whole else value).tolist()

    def breaks(self, value: Array) -> list[str]:
        """What a value breaks, in words."""
        if self.choices is not None:
            listed = np.isin(value, self.choices).all()
            repeated = self.distinct and len(np.unique(value)) < value.size
            checks = {"must be among its choices": not listed, "must not repeat a choice": repeated}
            return [f"{self.name} {demand}" for demand, broken in checks.items() if broken]
        low, high = self.bounds_for(value.shape)
        slack = _ROUNDING * (np.abs(value) if self.log else high - low) + 4 * np.spacing(abs(value))
        checks = {
            f"must be at least {_bound(low)}": (value < low - slack).any(),
            f"must be at most {_bound(high)}": (value > high + slack).any(),
            "must be whole": self.integer and (value % 1 != 0).any(),
        }
        if self.step:
            steps = (value - low) / self.step
            checks[f"must be on steps of {self.step:g}"] = (abs(steps - steps.round()) > 1e-6).any()
        if self.min_gap is not None:
            tight = np.diff(value) < self.min_gap - slack[..., 1:]
            checks[f"must ascend at least {self.min_gap:g} apart"] = tight.any()
        if self.total is not None:
            checks[f"must sum to {self.total:g}"] = abs(value.sum() - self.total) > slack.sum()
        return [f"{self.name} {demand}" for demand, broken in checks.items() if broken]

    def bounds_for(self, shape: Shape) -> tuple[Array, Array]:
        """Bounds for an array that may be shorter or longer; the last ones carry on."""
        nearest = np.ix_(*(np.minimum(np.arange(n), m - 1) for n, m in zip(shape, self.shape, strict=True)))
        return np.asarray(self.low[nearest]), np.asarray(self.high[nearest])


def _bound(values: Array) -> str:
    return shown(values.flat[0] if (values == values.flat[0]).all() else values)
