"""The operators and functions of the formula language, on arrays with two draw axes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from boed import limits
from boed.arrays import Array, Shape, lift, own_shape, varies
from boed.errors import InputError


@dataclass(frozen=True)
class Function:
    """`cost` is roughly nanoseconds an element; it plans work without reading a clock.

    `slopes(result, *arguments)` gives the derivative in each argument, for a smooth function.
    """

    apply: Callable[..., Array]
    arity: tuple[int, int] = (1, 1)
    cost: float = 0.6
    elementwise: bool = True
    takes_axis: bool = False
    takes_text: bool = False
    slopes: Callable[..., tuple[Array, ...]] | None = None
    one_to_one: bool = False


def check_size(shape: Shape) -> None:
    if math.prod(shape) > limits.ARRAY_ELEMENTS or len(shape) > limits.ARRAY_DIMENSIONS:
        raise InputError(
            f"an array of shape {list(shape)} is past the limit of {limits.ARRAY_ELEMENTS:,}"
            f" elements and {limits.ARRAY_DIMENSIONS} dimensions"
        )


def common_shape(*shapes: Shape) -> Shape:
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes if shape)
        raise InputError(f"arrays of shapes {listed} do not broadcast together") from None
    check_size(shape)
    return shape


def fixed_number(value: Array, role: str) -> float:
    """A value that sets a shape, and so must be one number for all draws."""
    if own_shape(value) or varies(value) or value.dtype.kind == "U":
        raise InputError(f"{role} must be a single number that does not depend on parameters")
    if not np.isfinite(value.item()):
        raise InputError(f"{role} must be finite")
    return float(value.item())


def fixed_integer(value: Array, role: str) -> int:
    number = fixed_number(value, role)
    if not number.is_integer():
        raise InputError(f"{role} must be a whole number, not {number:g}")
    return int(number)


def _power(base: Array, exponent: Array) -> Array:
    if exponent.shape != (1, 1):
        return base**exponent
    power = exponent.item()
    if power in (3, 4):  # NumPy's general power is slow, above all on negative numbers
        square = base * base
        return square * (base if power == 3 else square)
    return base**power


def _matmul(left: Array, right: Array) -> Array:
    first, second = own_shape(left), own_shape(right)
    if not first or not second or first[-1] != second[-2 if len(second) > 1 else 0]:
        raise InputError(f"'@' cannot multiply shapes {list(first)} and {list(second)}")
    check_size(common_shape(first[:-2], second[:-2]) + first[-2:-1] + second[1:][-1:])
    if len(second) <= 2 and not varies(left):
        return np.tensordot(left[..., 0, 0], right, axes=1)
    row, column = "i" * (len(first) > 1), "j" * (len(second) > 1)
    return np.einsum(f"...{row}kmn,...k{column}mn->...{row}{column}mn", left, right)


def _stack(*items: Array) -> Array:
    if len({own_shape(item) for item in items}) > 1:
        raise InputError("the items of a list must all have one shape")
    if len({item.dtype.kind == "U" for item in items}) > 1:
        raise InputError("a list cannot mix text and numbers")
    check_size((len(items), *own_shape(items[0])))
    return np.stack(np.broadcast_arrays(*items))


def _along(operation: Callable[..., Array], value: Array, axis: int | str | None = "") -> Array:
    shape = own_shape(value)
    if axis == "" and len(shape) > 1:
        raise InputError(
            f"on an array of shape {list(shape)}, say which axis: axis=0, axis=1 or axis=None"
        )
    if not isinstance(axis, int):
        value, axis = value.reshape(math.prod(shape), *value.shape[-2:]), 0
    elif not -len(shape) <= axis < len(shape):
        raise InputError(f"axis={axis} is out of range for an array of shape {list(shape)}")
    axis %= value.ndim - 2
    if not value.shape[axis] and operation in (np.min, np.max, np.mean):
        raise InputError("an empty array has no mean, min or max")
    if operation is np.sum and value.shape[axis] == 2:  # twice as fast as a reduction
        return np.add(*np.moveaxis(value, axis, 0))
    return operation(value, axis=axis)


def _arange(*arguments: Array) -> Array:
    numbers = [fixed_number(argument, "each argument of arange") for argument in arguments]
    start, stop, step = [0.0, *numbers, 1.0] if len(numbers) == 1 else [*numbers, 1.0][:3]
    if step == 0:
        raise InputError("the step of arange cannot be 0")
    check_size((int(min(max((stop - start) / step, 0), 1e18)),))
    return lift(np.arange(start, stop, step) if (stop - start) / step > 0 else np.empty(0))


def _linspace(start: Array, stop: Array, count: Array) -> Array:
    length = fixed_integer(count, "the count of linspace")
    if length < 0:
        raise InputError("the count of linspace cannot be negative")
    check_size((length, *common_shape(own_shape(start), own_shape(stop))))
    return np.linspace(start, stop, length)


def _where(condition: Array, then: Array, otherwise: Array) -> Array:
    if condition.dtype.kind == "U" or (then.dtype.kind == "U") != (otherwise.dtype.kind == "U"):
        raise InputError("where needs a condition, then two numbers or two texts")
    chosen = np.where(condition != 0, then, otherwise)
    if chosen.dtype.kind == "f" and condition.dtype.kind == "f":
        return np.where(np.isnan(condition), np.nan, chosen)
    return chosen


def _equality(comparison: np.ufunc, left: Array, right: Array) -> Array:
    if (left.dtype.kind == "U") != (right.dtype.kind == "U"):
        raise InputError("text can be compared only with text")
    return comparison(left, right)


def _binary(apply: Callable[..., Array], cost: float = 0.6, **more: Any) -> Function:
    return Function(apply, (2, 2), cost, **more)


def _smooth(
    apply: Callable[..., Array], cost: float, slope: Callable[..., Array], one_to_one: bool = True
) -> Function:
    return Function(apply, cost=cost, slopes=lambda y, x: (slope(y, x),), one_to_one=one_to_one)


OPERATORS: dict[str, Function] = {
    "+": _binary(np.add),
    "-": _binary(np.subtract),
    "*": _binary(np.multiply, slopes=lambda y, a, b: (b, a)),
    "/": _binary(np.divide, slopes=lambda y, a, b: (1 / b, -y / b)),
    "^": _binary(_power, 2, slopes=lambda y, a, b: (b * a ** (b - 1), y * np.log(a))),
    "@": Function(_matmul, (2, 2), 3, elementwise=False),
    "<": _binary(np.less),
    "<=": _binary(np.less_equal),
    ">": _binary(np.greater),
    ">=": _binary(np.greater_equal),
    "==": Function(partial(_equality, np.equal), (2, 2), takes_text=True),
    "!=": Function(partial(_equality, np.not_equal), (2, 2), takes_text=True),
    "and": _binary(np.logical_and),
    "or": _binary(np.logical_or),
    "not": Function(np.logical_not),
    "negative": Function(np.negative),
    "list": Function(_stack, elementwise=False, takes_text=True),
}

FUNCTIONS: dict[str, Function] = {
    "exp": _smooth(np.exp, 1.5, lambda y, x: y),
    "log": _smooth(np.log, 1.5, lambda y, x: 1 / x),
    "sqrt": _smooth(np.sqrt, 1.5, lambda y, x: 0.5 / y),
    "abs": Function(np.abs, cost=1.5),
    "log10": _smooth(np.log10, 6, lambda y, x: 1 / (x * math.log(10))),
    "log1p": _smooth(np.log1p, 6, lambda y, x: 1 / (1 + x)),
    "expm1": _smooth(np.expm1, 6, lambda y, x: np.exp(x)),
    "sin": _smooth(np.sin, 6, lambda y, x: np.cos(x), one_to_one=False),
    "cos": _smooth(np.cos, 6, lambda y, x: -np.sin(x), one_to_one=False),
    "tan": _smooth(np.tan, 6, lambda y, x: 1 + y * y, one_to_one=False),
    "tanh": _smooth(np.tanh, 6, lambda y, x: np.cosh(x) ** -2.0),
    "erf": _smooth(special.erf, 10, lambda y, x: np.exp(-x * x) * 2 / math.sqrt(math.pi)),
    "sigmoid": _smooth(lambda x: 1 / (1 + np.exp(-x)), 3, lambda y, x: y / (1 + np.exp(x))),
    "logit": _smooth(special.logit, 6, lambda y, x: 1 / (x * (1 - x))),
    "normal_cdf": _smooth(special.ndtr, 10, lambda y, x: np.exp(-x * x / 2) / math.sqrt(math.tau)),
    "minimum": _binary(np.minimum),
    "maximum": _binary(np.maximum),
    "where": Function(_where, (3, 3), 2, takes_text=True),
    "arange": Function(_arange, (1, 3), elementwise=False),
    "linspace": Function(_linspace, (3, 3), elementwise=False),
    **{
        name: Function(partial(_along, getattr(np, name)), elementwise=False, takes_axis=True)
        for name in ("sum", "mean", "prod", "min", "max", "cumsum", "diff")
    },
}

BUILT_IN = OPERATORS | FUNCTIONS
