"""Finding draws at which the model is undefined, and saying why."""

from collections.abc import Iterable

import numpy as np

from boed.arrays import Array
from boed.errors import InputError, located
from boed.model.graph import Scope
from boed.model.nodes import Computed, shown


def _everywhere(holds: Array) -> Array:
    return np.asarray(holds.all(axis=tuple(range(holds.ndim - 2))))


def undefined_draws(scope: Scope, names: Iterable[str]) -> Array:
    """Where a rule of these distributions is broken, `(n_inner, n_outer)`."""
    broken = np.zeros((1, 1), bool)
    for name in names:
        with located(scope.model.nodes[name].key):
            for rule in scope.law(name).rules():
                if not rule.holds.all():
                    broken = broken | ~_everywhere(rule.holds)
    return broken


def explain(scope: Scope, names: Iterable[str], draw: tuple[int, int]) -> InputError:
    """The first broken rule at one undefined draw, traced back to the formula that caused it."""
    for name in names:
        for rule in scope.law(name).rules():
            holds = _at(rule.holds, draw)
            if holds.all():
                continue
            value = np.broadcast_to(_at(rule.value, draw), holds.shape)[~holds].flat[0]
            source = name if np.isfinite(value) else _source(scope, name, draw)
            if source != name:
                return not_finite(scope, source, draw)
            cause = f"{rule.argument} must be {rule.demand}, but is {value:.6g}"
            return InputError(cause + circumstances(scope, name, draw), scope.model.nodes[name].key)
    raise AssertionError("no rule is broken at this draw")


def not_finite(scope: Scope, name: str, draw: tuple[int, int]) -> InputError:
    name = _source(scope, name, draw)
    node, value = scope.model.nodes[name], _at(scope[name], draw)
    template = node.undefined if isinstance(node, Computed) else "the prior gives {value}"
    worst = "NaN" if np.isnan(value).any() else "an infinite value"
    return InputError(template.format(value=worst) + circumstances(scope, name, draw), node.key)


def circumstances(scope: Scope, name: str, draw: tuple[int, int]) -> str:
    model = scope.model
    involved = model.ancestors(model.nodes[name].uses)
    clauses = []
    groups = {"the draw": model.named_parameters, "the design": sorted(model.design_names)}
    for label, group in groups.items():
        present = [n for n in group if n in involved and n in scope.values]
        if present:
            listed = (f"{n} = {shown(_at(scope.values[n], draw))}" for n in present[:12])
            clauses.append(f"{label} {', '.join(listed)}")
    return f" at {' and '.join(clauses)}" if clauses else ""


def _source(scope: Scope, name: str, draw: tuple[int, int]) -> str:
    """Follow non-finite values back to the first node that made one."""
    for used in sorted(scope.model.nodes[name].uses):
        value = scope.values[used]
        numeric = isinstance(value, np.ndarray) and value.dtype.kind == "f"
        if numeric and used in scope.model.nodes and not np.isfinite(_at(value, draw)).all():
            return _source(scope, used, draw)
    return name


def _at(array: Array, draw: tuple[int, int]) -> Array:
    inner, outer = np.mod(draw, array.shape[-2:])
    return np.asarray(array[..., inner, outer])
