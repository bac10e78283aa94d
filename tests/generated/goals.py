"""Goals. A derived target is a quantity and a map of it; to the oracle, a grid and its labels."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .dice import rounded
from .formulas import exp, log, maximum, sigmoid, sqrt, tanh
from .laws import Unresolved
from .summaries import summary


@dataclass(frozen=True)
class Goal:
    lines: dict = field(default_factory=dict)  # of [goal]
    formulas: dict = field(default_factory=dict)  # of [model]
    grid: Callable = lambda posterior, panels: posterior.product(panels)
    label: Callable | None = None  # equal at points where the targets are; None for everything
    future: Callable | None = None  # the law of the outcome to predict


@dataclass(frozen=True)
class Quantity:
    formula: object
    grid: Callable  # (posterior, panels, breaks) -> nodes with `t` and `level`
    draws: np.ndarray
    positive: bool = False

    def at(self, level):
        spread = np.diff(np.quantile(self.draws, [0.16, 0.84])).item() or 1
        x = np.quantile(self.draws, level)
        return rounded(x, min(spread, abs(x)) / 10)

    @property
    def standard(self):
        return (self.formula - self.at(0.5)) / (rounded(self.at(0.84) - self.at(0.16)) / 2 or 1)


def _derived(target, grid, label):
    return Goal({"targets": ["t"]}, {"t": str(target)}, grid, label)


def _first(prior, parameters):
    a = parameters[0]
    return Quantity(a.formula, lambda p, n, breaks=(): p.product(n, breaks), a.draws, a.positive)


def _of_two(parameters, target, *branches):
    a, b = parameters
    if a.discrete or b.discrete:
        raise Unresolved("needs two continuous parameters")
    return Quantity(
        target,
        lambda p, n, breaks=(): p.level_sets(n, target.value, branches, breaks),
        target.value({"a": a.draws, "b": b.draws}),
    )


def _second(prior, parameters):
    return _of_two(parameters, parameters[1].formula, ("a", lambda t, a: (t, 1)))


def _sum(prior, parameters):
    a, b = parameters
    c = rounded(b.spread / a.spread)
    return _of_two(parameters, b.formula + c * a.formula, ("a", lambda t, x: (t - c * x, 1)))


def _product(prior, parameters):
    a, b = parameters
    return _of_two(parameters, a.formula * b.formula, ("a", lambda t, x: (t / x, 1 / x)))


def _ratio(prior, parameters):
    a, b = parameters
    return _of_two(parameters, b.formula / a.formula, ("a", lambda t, x: (t * x, x)))


def _larger(prior, parameters):
    a, b = parameters
    if prior.dependent:
        raise Unresolved("needs independent parameters")

    def branch(along, other):
        return lambda t, x: (
            other.centre + other.spread * t,
            other.spread * ((x - along.centre) / along.spread < t),
        )

    return _of_two(
        parameters, maximum(a.standard, b.standard), ("a", branch(a, b)), ("b", branch(b, a))
    )


QUANTITIES = {
    "second": _second,
    "sum": _sum,
    "product": _product,
    "ratio": _ratio,
    "larger": _larger,
}


def _level(values):
    return values["level"]


def _itself(dice, q):
    return _derived(q.formula, q.grid, _level)


def _monotone(dice, q):
    u = q.standard
    maps = [u**3, 1e-9 * u, 1e6 - 3 * u, u + tanh(u), u / sqrt(1 + u**2)]
    maps += [log(q.formula), sqrt(q.formula), 1 / q.formula] if q.positive else []
    return _derived(dice.pick(*maps), q.grid, _level)


def _saturating(dice, q):
    u = dice.log_uniform(1, 10) * q.standard
    return _derived(dice.pick(sigmoid(u), tanh(u / 2), exp(3 * tanh(u / 3))), q.grid, _level)


def _cut(q, target, breaks, label):
    return _derived(target, lambda p, n: q.grid(p, n, breaks), lambda v: label(v["t"], v["level"]))


def _threshold(dice, q, c=None):
    c = q.at(dice.uniform(0.1, 0.9)) if c is None else c
    text = dice.pick("{} > {}", "{} <= {}", "where({} > {}, 2, -1)").format(q.formula, c)
    return _cut(q, text, [c], lambda t, level: t > c)


def _clipped(dice, q):
    x, low, high = q.formula, q.at(dice.uniform(0.1, 0.45)), q.at(dice.uniform(0.55, 0.9))
    text, label = dice.pick(
        (f"maximum({x}, {low})", lambda t, level: np.where(t > low, level, -1)),
        (f"minimum({x}, {high})", lambda t, level: np.where(t < high, level, -1)),
        (f"where({x} > {high}, {x}, {low})", lambda t, level: np.where(t > high, level, -1)),
        (
            f"minimum(maximum({x}, {low}), {high})",
            lambda t, level: np.where(t <= low, -1, np.where(t >= high, -2, level)),
        ),
    )
    if not low < high:
        raise Unresolved("no room between the limits")
    return _cut(q, text, [low, high], label)


MAPS = {
    "itself": _itself,
    "monotone": _monotone,
    "saturating": _saturating,
    "threshold": _threshold,
    "clipped": _clipped,
}


def _mapped(name):
    return lambda dice, prior, parameters, source: MAPS[name](dice, _first(prior, parameters))


def _named(dice, prior, parameters, source):
    a, b = parameters[0], parameters[-1]
    if b.discrete:
        dice.tags.add("goal:discrete")
        name = "ab"[len(parameters) - 1]
        return Goal({"targets": [b.formula.text]}, label=lambda v: v[name])
    if a.discrete:
        dice.tags.add("goal:discrete")
    return Goal({"targets": [a.formula.text]}, label=_level)


def _rare(dice, prior, parameters, source):
    z = dice.pick(-1, 1) * dice.uniform(2.3, 4)
    c = prior.at_scores([z])["a"].item()
    if not parameters[0].discrete and c in parameters[0].extremes:
        raise Unresolved("not representable")
    return _threshold(dice, _first(prior, parameters), c)


def _folded(dice, prior, parameters, source):
    a = parameters[0]
    c = _first(prior, parameters).at(dice.uniform(0.25, 0.75))
    target = dice.pick("abs({})", "{}^2").format(a.formula - c)
    if a.discrete:
        return _derived(target, Goal.grid, lambda v: abs(v["a"] - c))
    return _derived(target, lambda p, n: p.folded(n, c), _level)


def _combined(dice, prior, parameters, source):
    a, b = parameters
    if a.discrete and b.discrete:
        target = dice.pick(
            a.formula + b.formula, a.formula * b.formula, maximum(a.formula, b.formula)
        )
        return _derived(target, Goal.grid, target.value)
    if a.discrete or b.discrete:  # a spike and a slab
        k, x = ("a", "b") if a.discrete else ("b", "a")
        if prior.dependent and a.discrete:
            return Goal({"targets": [a.formula.text]}, label=_level)
        count, slab = (a, b) if a.discrete else (b, a)
        c = np.floor(count.draws.mean())
        dice.tags.add("quantity:spike and slab")
        target = f"where({count.formula} > {c}, {slab.standard}, 0)"
        return _derived(target, Goal.grid, lambda v: np.where(v[k] > c, v[f"score {x}"], np.inf))
    kinds = (
        ["second", "sum"] + ["product", "ratio"] * a.positive + ["larger"] * (not prior.dependent)
    )
    quantity = QUANTITIES[dice.tagged("quantity", kinds)](prior, parameters)
    return MAPS[dice.tagged("map", [*MAPS, "itself", "itself"])](dice, quantity)


def _pair(dice, prior, parameters, source):
    """Two targets that together fix both parameters, on scales far apart."""
    a, b = (p.standard for p in parameters)
    small = dice.log_uniform(1e-7, 1e-2)
    first, second = dice.pick(
        (a + small * b, a - small * b), (a + b, small * (a - b)), (a / small, b + a)
    )
    if any(p.discrete for p in parameters):
        first, second = a / small, b * small
    return Goal({"targets": ["t", "u"]}, {"t": str(first), "u": str(second)})


def _predict(dice, prior, parameters, source):
    wrappers = dice.kind("predict wrappers", [[]] * 5 + [["truncated"], ["censored"]])
    future, roles = source.scalar("predict", wrappers=wrappers)
    return Goal(
        {"predict": future.text.replace("(d * ", "(1 * ")},
        future=lambda v: summary(future.law(v), 1, roles)[0],
    )


# Each with the fewest parameters that it needs.
GOALS = {
    "everything": (1, lambda *pieces: Goal()),
    "named": (2, _named),
    **{name: (1, _mapped(name)) for name in MAPS if name != "itself"},
    "rare threshold": (1, _rare),
    "folded": (1, _folded),
    "combined": (2, _combined),
    "pair": (2, _pair),
    "predict": (1, _predict),
}
