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


def as_array(value: Any) -> Array:
    try:
        return np.asarray(value)
    except ValueError:
        raise InputError(
            "the rows of an array must all have one length, in at most"
            f" {limits.ARRAY_DIMENSIONS} dimensions"
        ) from None


@dataclass(frozen=True, eq=False)
class Margin:
    """By how much a constraint holds: `values` must be 0 if `equal`, or else not negative."""

    text: str
    equal: bool
    values: Array
    slack: Array | float  # for rounding; negative for a strict inequality

    @property
    def violation(self) -> float:
        shortfall = np.abs(self.values) if self.equal else -self.values
        return float(np.maximum(np.nan_to_num(shortfall - self.slack, nan=1e30), 0).sum())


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
        array = as_array(value)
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
            if array.size > limits.DESIGN_ELEMENTS:
                wanted += f" (at most {limits.DESIGN_ELEMENTS:,} values)"
            raise InputError(f"expected {wanted}, not {found}")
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
        slack = self._slack(value)
        checks = {"must be whole": bool(self.integer and (value % 1 != 0).any())}
        for side, bound, excess in (("least", low, low - value), ("most", high, value - high)):
            if (excess > slack).any():
                checks[f"must be at {side} {_bound(bound)}"] = True
        if self.step:
            steps = (value - low) / self.step
            checks[f"must be on steps of {self.step:g}"] = (abs(steps - steps.round()) > 1e-6).any()
        broken = [f"{self.name} {demand}" for demand, found in checks.items() if found]
        return broken + [margin.text for margin in self.margins(value) if margin.violation]

    def _slack(self, value: Array) -> Array:
        return _ROUNDING * (np.abs(value) + (not self.log) * 1e-3 * np.max(self.high - self.low))

    def margins(self, value: Array) -> list[Margin]:
        found = []
        if self.min_gap is not None:
            text = f"{self.name} must ascend at least {self.min_gap:g} apart"
            spare, slack = np.diff(value) - self.min_gap, self._slack(value)[..., 1:]
            found.append(Margin(text, False, spare.ravel(), slack.ravel()))
        if self.total is not None:
            text = f"{self.name} must sum to {self.total:g}"
            excess = np.array([value.sum() - self.total])
            found.append(Margin(text, True, excess, self._slack(value).sum()))
        return found

    def label(self, element: tuple[int, ...]) -> str:
        return f"{self.name}[{','.join(map(str, element))}]" if element else self.name

    def bounds_for(self, shape: Shape) -> tuple[Array, Array]:
        """Bounds for an array that may be shorter or longer; the last ones carry on."""
        if shape == self.shape:
            return self.low, self.high
        nearest = np.ix_(
            *(np.minimum(np.arange(n), m - 1) for n, m in zip(shape, self.shape, strict=True))
        )
        return np.asarray(self.low[nearest]), np.asarray(self.high[nearest])


def _bound(values: Array) -> str:
    return shown(values.flat[0] if (values == values.flat[0]).all() else values)
