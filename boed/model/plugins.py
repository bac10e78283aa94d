"""Calling users' functions and likelihoods on batches of draws."""

import hashlib
import math
import uuid
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boed.arrays import Array, Shape, own_shape, varies
from boed.distributions.base import Distribution, Rule
from boed.errors import InputError
from boed.formula import Tally, Values
from boed.model.nodes import shown
from boed.model.user_code import calls, fault, guarded, one_thread, resolved

_MOST_REMEMBERED = 2**23  # numbers, over all remembered calls of one process


def _by_draw(array: Array, draws: Shape) -> Array:
    """A copy with one leading axis of draws, as users' code takes it."""
    shape = own_shape(array)
    flat = np.broadcast_to(array, (*shape, *draws)).reshape(*shape, math.prod(draws))
    return np.moveaxis(flat, -1, 0).copy()


def _from_draws(array: Array, draws: Shape, name: str) -> Array:
    if array.shape[:1] != (math.prod(draws),):
        raise InputError(
            f"{name} must return a leading axis of {math.prod(draws)} draws,"
            f" not shape {list(array.shape)}"
        )
    return np.moveaxis(array, 0, -1).reshape(*array.shape[1:], *draws)


def _listed(values: Mapping[str, Array]) -> str:
    return ", ".join(f"{name} = {shown(np.asarray(value))}" for name, value in values.items())


def _culprit(call: Callable[[slice], Any], count: int) -> int:
    """Bisect a batch that raised, for a draw that raises alone."""
    start, stop = 0, count
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            call(slice(start, middle))
            start = middle
        except Exception:
            stop = middle
    return start


_remembered: OrderedDict[tuple[str, bytes], Array] = OrderedDict()


@dataclass(frozen=True, eq=False)
class UserFunction:
    """A deterministic function. Calls made one draw at a time are remembered, never repeated.

    `called` is told a digest of each such call's arguments.
    """

    name: str
    code: Any
    vectorized: bool = False
    called: Callable[[bytes], None] | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, arguments: Sequence[Array], tally: Tally | None) -> Array:
        draws = np.broadcast_shapes((1, 1), *(argument.shape[-2:] for argument in arguments))
        batch = [_by_draw(argument, draws) for argument in arguments]
        function, count = resolved(self.code), math.prod(draws)
        if self.vectorized:

            def call(part: slice) -> Any:
                return function(*(argument[part] for argument in batch))

            results = guarded(
                lambda: call(slice(None)),
                self.name,
                lambda: self._given(batch, _culprit(call, count)),
            )
        else:
            with one_thread:  # for `_remembered`
                each = [self._one(function, batch, draw) for draw in range(count)]
            if len({result.shape for result in each}) > 1:
                raise InputError(f"{self.name} must return one shape for every draw")
            results = np.stack(each)
        value = _from_draws(results, draws, self.name)
        if tally:
            tally.add(value, 30)
        return value

    def _one(self, function: Callable[..., Any], batch: list[Array], draw: int) -> Array:
        arguments = [argument[draw] for argument in batch]
        contents = b"|".join(str(a.shape).encode() + a.tobytes() for a in arguments)
        key = self.token, hashlib.blake2b(contents, digest_size=16).digest()
        if self.called:
            self.called(key[1])
        result = _remembered.get(key)
        if result is None:
            plain = [
                argument.copy() if argument.ndim else argument.item() for argument in arguments
            ]
            result = guarded(lambda: function(*plain), self.name, lambda: self._given(batch, draw))
            _remembered[key] = result = result.copy()
            if len(_remembered) * (result.size + 40) > _MOST_REMEMBERED:
                _remembered.popitem(last=False)
        return result

    @staticmethod
    def _given(batch: list[Array], draw: int) -> str:
        return f"the arguments ({', '.join(shown(np.asarray(a[draw])) for a in batch)})"


@dataclass(frozen=True, eq=False)
class PluginLikelihood(Distribution):
    """A user's `simulate` and `log_prob` at a batch of draws. The whole outcome is one reading."""

    vector = True
    plain = False
    moves_smoothly = False
    plugin: Any
    parameters: Mapping[str, Array]
    design: Mapping[str, Any]
    # Draws so far into the prior's tails that a NaN is forgiven.
    remote: Array = field(default_factory=lambda: np.zeros((1, 1), bool))

    @property
    def noise_shape(self) -> Shape:
        return (0,)

    def rules(self) -> list[Rule]:
        return []

    def _call(self, name: str, call: Callable[..., Any], *leading: Array) -> Array:
        arrays = [*leading, *self.parameters.values()]
        draws = np.broadcast_shapes(*(array.shape[-2:] for array in arrays))
        first = [_by_draw(array, draws) for array in leading]
        named = {name: _by_draw(value, draws) for name, value in self.parameters.items()}

        def on(part: slice) -> Any:
            return call(*(array[part] for array in first), {n: v[part] for n, v in named.items()})

        def given(draw: int) -> str:
            values = {name: value[draw] for name, value in named.items()}
            return f"the draw {_listed(values)} and the design {_listed(self.design)}"

        count = math.prod(draws)
        result = guarded(lambda: on(slice(None)), name, lambda: given(_culprit(on, count)))
        value = _from_draws(result, draws, name)
        if not leading and np.isnan(result).any():
            raise InputError(f"simulate gives NaN at {given(np.argwhere(np.isnan(result))[0, 0])}")
        if leading and not own_shape(value) and (faulty := ~(value < np.inf) & ~self.remote).any():
            draw = int(faulty.argmax())
            raise InputError(
                f"log_prob gives {result[draw]} for the outcome {shown(first[0][draw])} at"
                f" {given(draw)}; for an impossible outcome, return -inf",
                "likelihood.python",
            )
        return value

    def simulate(self, z: Array, generator: np.random.Generator) -> Array:
        widened = self.map(lambda value: np.broadcast_to(value, (*own_shape(value), *z.shape[-2:])))
        return widened._call(
            "simulate", lambda named: self.plugin.simulate(named, dict(self.design), generator)
        )

    def map(self, change: Callable[[Array], Array]) -> "PluginLikelihood":
        changed = {name: change(value) for name, value in self.parameters.items()}
        return PluginLikelihood(self.plugin, changed, self.design, change(self.remote))

    def log_prob(self, x: Array) -> Array:
        if not hasattr(self.plugin, "log_prob"):
            raise InputError("this needs the likelihood's log_prob, and it has only simulate")
        value = self._call(
            "log_prob", lambda y, named: self.plugin.log_prob(y, named, dict(self.design)), x
        )
        if own_shape(value):
            raise InputError(
                f"log_prob must return one number for each draw, not {list(own_shape(value))};"
                " sum over the readings"
            )
        return value


@dataclass(frozen=True, eq=False)
class PluginLaw:
    code: Any
    parameters: tuple[str, ...]
    design: Mapping[str, Callable[[Array], Any]]  # turns each design value into a plain one
    _instances: dict[str, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_instances": {}}

    @property
    def plugin(self) -> Any:
        with calls:
            if not self._instances:
                found = resolved(self.code)
                try:
                    plugin = found() if isinstance(found, type) else found
                except (Exception, SystemExit) as error:
                    raise InputError(f"making the likelihood failed: {fault(error)}") from error
                if not callable(getattr(plugin, "simulate", None)):
                    raise InputError("the likelihood needs a method simulate(params, design, rng)")
                self._instances["plugin"] = plugin
        return self._instances["plugin"]

    def evaluate(self, values: Values, tally: Tally | None = None) -> PluginLikelihood:
        if any(varies(values[name]) for name in self.design):
            raise InputError("a likelihood takes one design at a time")
        design = {name: plain(values[name][..., 0, 0]) for name, plain in self.design.items()}
        design = {name: np.array(v) if isinstance(v, list) else v for name, v in design.items()}
        return PluginLikelihood(
            self.plugin, {name: values[name] for name in self.parameters}, design
        )
