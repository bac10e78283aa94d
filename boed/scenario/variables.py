"""The `[design]` section, checked and made into variables."""

import math
from typing import Any

import numpy as np

from boed import limits
from boed.arrays import Array, Shape
from boed.errors import InputError
from boed.formula.functions import check_size
from boed.model.variables import Variable, as_array
from boed.scenario.schema import VariableSection


def numeric_array(value: Any) -> Array:
    array = as_array(value)
    if array.dtype.kind not in "iufb" or not np.isfinite(array).all() or not array.size:
        raise InputError(f"expected a finite number or an array of them, not {str(value)[:60]!r}")
    check_size(array.shape)
    return array.astype(float)


def build_variable(name: str, section: VariableSection) -> Variable:
    shape = tuple(section.size)
    if math.prod(shape) > limits.DESIGN_ELEMENTS or len(shape) > limits.ARRAY_DIMENSIONS:
        raise InputError(
            f"a design variable can have at most {limits.DESIGN_ELEMENTS:,} elements and"
            f" {limits.ARRAY_DIMENSIONS} dimensions"
        )
    if section.choices is not None:
        return _choice(name, shape, section)
    if section.low is None or section.high is None:
        raise InputError("give low and high, or choices")
    low, high = (_bound(numeric_array(end), shape) for end in (section.low, section.high))
    if section.integer:
        low, high = np.asarray(np.ceil(low)), np.asarray(np.floor(high))
    faults = {
        "low cannot exceed high": (low > high).any(),
        "a log scale needs low above 0": section.log and (low <= 0).any(),
        "min_gap needs an array: give size": section.min_gap is not None and not shape,
        "total needs an array: give size": section.total is not None and not shape,
        "distinct needs choices; for numbers, use min_gap": section.distinct,
        "an integer's step must be whole": section.integer and (section.step or 1) % 1 != 0,
    }
    for cause in (cause for cause, found in faults.items() if found):
        raise InputError(cause)
    options = section.model_dump(include={"integer", "step", "log", "min_gap", "total", "unit"})
    return Variable(name, shape, low, high, **options)


def _bound(end: Array, shape: Shape) -> Array:
    try:
        return np.broadcast_to(end, shape).copy()
    except ValueError:
        raise InputError(
            f"bounds of shape {list(end.shape)} do not fit size {list(shape)}"
        ) from None


def _choice(name: str, shape: Shape, section: VariableSection) -> Variable:
    assert section.choices is not None
    for key in sorted(section.model_fields_set - {"choices", "size", "distinct", "unit"}):
        raise InputError(f"'{key}' cannot be used with choices")
    text = all(isinstance(choice, str) for choice in section.choices)
    if not text and not all(np.isscalar(c) and not isinstance(c, str) for c in section.choices):
        raise InputError("choices must be all numbers or all text")
    choices = np.array(section.choices) if text else numeric_array(section.choices)
    if len(np.unique(choices)) < len(choices):
        raise InputError("a choice is listed twice")
    if section.distinct and math.prod(shape) > len(choices):
        raise InputError(f"cannot pick {math.prod(shape)} distinct values from {len(choices)}")
    first, last = np.zeros(shape), np.full(shape, len(choices) - 1.0)
    return Variable(
        name, shape, first, last, choices=choices, distinct=section.distinct, unit=section.unit
    )
