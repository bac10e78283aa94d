"""Formulas built as text and as NumPy functions at once, so that none is ever parsed."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Formula:
    text: str
    value: Callable  # of a dict of named arrays, each a column with a row for each point
    __array_ufunc__ = None  # so that NumPy's scalars leave arithmetic to this class

    def __str__(self):
        return self.text


def formula(x):
    if isinstance(x, Formula):
        return x
    x = np.asarray(x).item()
    return Formula(f"({x!r})" if x < 0 else repr(x), lambda values: x)


def variable(name, text=None):
    return Formula(text or name, lambda values: values[name])


def vector(elements):
    return f"[{', '.join(vector(e) if isinstance(e, list) else str(e) for e in elements)}]"


def _operation(template, meaning):
    def build(*arguments):
        parts = [formula(argument) for argument in arguments]
        return Formula(
            template.format(*parts), lambda values: meaning(*(p.value(values) for p in parts))
        )

    return build


for _name, _sign in {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "^"}.items():
    _build = _operation(f"({{}} {_sign} {{}})", getattr(operator, _name))
    setattr(Formula, f"__{_name}__", _build)
    setattr(Formula, f"__r{_name}__", lambda self, other, build=_build: build(other, self))

exp = _operation("exp({})", np.exp)
log = _operation("log({})", np.log)
sqrt = _operation("sqrt({})", np.sqrt)
sin = _operation("sin({})", np.sin)
tanh = _operation("tanh({})", np.tanh)
sigmoid = _operation("sigmoid({})", special.expit)
maximum = _operation("maximum({}, {})", np.maximum)

DESIGN = variable("d")
