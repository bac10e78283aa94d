"""Priors of one or two parameters, `a` and `b`, and the signals that they send to readings."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from .arguments import Arguments, Signal
from .dice import rounded
from .families import FAMILIES, call, limited, piece, wrapped
from .formulas import log, variable, vector
from .laws import Plain, Unresolved

_PILOT = 256  # draws that find a parameter's centre and spread


@dataclass(frozen=True)
class Prior:
    lines: dict  # of [parameters]
    laws: dict  # for each parameter, its law given the earlier one
    texts: dict | None = None  # how formulas name them, if they are elements
    dependent: bool = False

    def at_scores(self, scores):
        values = {}
        for (name, law), z in zip(self.laws.items(), scores, strict=False):
            values[name] = law(values).at_score(np.reshape(z, (-1, 1)))
        return values

    def parameters(self):
        z = special.ndtri((np.arange(_PILOT) + 0.5) / _PILOT)
        draws = self.at_scores([z, z[np.arange(_PILOT) * 99 % _PILOT]])
        corners = self.at_scores([[-6, -6, 6, 6], [-6, 6, -6, 6]])
        if not all(np.isfinite(x).all() for x in [*draws.values(), *corners.values()]):
            raise Unresolved("not representable")
        return [
            Parameter(
                variable(name, (self.texts or {}).get(name)),
                draws[name].ravel(),
                corners[name].ravel(),
                law(draws).discrete,
            )
            for name, law in self.laws.items()
        ]


@dataclass(frozen=True)
class Parameter:
    formula: object
    draws: np.ndarray
    extremes: np.ndarray
    discrete: bool

    @property
    def positive(self):
        """Not merely far from zero, as a parameter with a large offset is."""
        return bool(self.extremes.min() > 0) and self.spread > 0.02 * self.centre

    @property
    def spread(self):
        return max(rounded(self.draws.std()), 0.5) if self.discrete else _spread(self.draws)

    @property
    def centre(self):
        middle = np.median(self.draws)
        return rounded(middle, min(self.spread, abs(middle)))

    @property
    def standard(self):
        return (self.formula - self.centre) / self.spread

    def signal(self, dice):
        index, ends = self.standard, (self.extremes - self.centre) / self.spread
        if self.discrete:
            ratio = (self.formula + 0.5) / (self.centre + 0.5)
            return Signal(index, abs(ends).max() < 10, ratio, count=self.formula)
        if self.positive and (ends.max() > 100 or dice.kind(f"log {self.formula}", [True, False])):
            spread = _spread(np.log(self.draws))
            index = log(self.formula / self.centre) / spread
            ends = np.log(self.extremes / self.centre) / spread
        return Signal(
            index,
            abs(ends).max() < 10,
            self.formula / rounded(self.draws.mean()) if self.positive else None,
            self.formula if self.positive and 0.05 < self.extremes.max() <= 1 else None,
        )


def _spread(draws):
    spread = rounded(np.diff(np.quantile(draws, [0.16, 0.84])).item() / 2)
    if not spread > 1e-11 * abs(np.median(draws)):
        raise Unresolved("not representable")
    return spread


def flat_or_normal(dice):
    """For a periodic model: no tail crowds its modes together."""
    signature = dice.kind("prior a", ["uniform(low, high)", "normal(mean, sd)"])
    return _of(a=piece(signature, Arguments(dice, "prior a")))


def _scalar(dice, name, earlier=None):
    purpose = f"prior {name}"
    usable = [key for key, family in FAMILIES.items() if family.roles or not earlier]
    signature = dice.kind(purpose, usable + ["normal(mean, sd)", "lognormal(meanlog, sdlog)"] * 2)
    dice.tags.add(f"prior:{signature}")
    signals, typical = {}, {}
    if earlier:
        role = dice.kind("role in the prior", FAMILIES[signature].roles.split(", "))
        signals, typical = {role: earlier.parameters()[0].signal(dice)}, earlier.at_scores([0])
    base = piece(signature, Arguments(dice, purpose, signals, gain=dice.uniform(0.3, 1.2)))
    depth = dice.kind(f"{purpose} wrappers", [0] * 9 + [1, 1, 2])
    return wrapped(dice, purpose, base, ["truncated"] * depth, typical)


def _of(dependent=False, **pieces):
    lines = {name: piece.text for name, piece in pieces.items()}
    return Prior(lines, {name: piece.law for name, piece in pieces.items()}, dependent=dependent)


def _single(dice):
    return _of(a=_scalar(dice, "a"))


def _independent(dice):
    return _of(a=_scalar(dice, "a"), b=_scalar(dice, "b"))


def _dependent(dice):
    a = _scalar(dice, "a")
    return _of(True, a=a, b=_scalar(dice, "b", _of(a=a)))


def _ordered(dice):
    """The limit of one parameter is the other."""
    signature = dice.kind("ordered", ["normal(mean, sd)", "laplace(loc, scale)", "halfnormal(sd)"])
    a = piece(signature, Arguments(dice, "prior a"))
    return _of(True, a=a, b=limited("truncated", a, low=variable("a")))


def _elements(dice, signature, arguments, a, b, second=1):
    dice.tags.add(f"prior:{signature}")
    texts = {"a": "w[0]", "b": f"w[{second}]"}
    return Prior({"w": call(dice, signature, arguments)}, {"a": a, "b": b}, texts, dependent=True)


def _mvnormal(dice):
    first, second = Arguments(dice, "prior a"), Arguments(dice, "prior b")
    (m, s), (n, t) = ((x.location().value({}), x.unit) for x in (first, second))
    r = dice.pick(-1, 1) * first.either((0.1, 0.8), (0.9, 0.99))
    return _elements(
        dice,
        "mvnormal(mean, cov)",
        [vector([m, n]), vector([[s * s, r * s * t], [r * s * t, t * t]])],
        lambda v: Plain(stats.norm, m, s),
        lambda v: Plain(stats.norm, n + r * t * (v["a"] - m) / s, t * np.sqrt(1 - r * r)),
    )


def _dirichlet(dice):
    arguments = Arguments(dice, "prior a")
    i, j, k = (arguments.either((1, 10), (0.2, 0.8)) for _ in range(3))
    return _elements(
        dice,
        "dirichlet(alpha)",
        [vector([i, j, k])],
        lambda v: Plain(stats.beta, i, j + k),
        lambda v: Plain(stats.beta, k, j, 0, np.maximum(1 - v["a"], 1e-17)),
        second=2,
    )


def _multinomial(dice):
    n, p, q = dice.count(2, 20), dice.uniform(0.1, 0.5), dice.uniform(0.1, 0.4)
    return _elements(
        dice,
        "multinomial(n, probs)",
        [n, vector([p, q, round(1 - p - q, 3)])],
        lambda v: Plain(stats.binom, n, p),
        lambda v: Plain(stats.binom, np.maximum(n - v["a"], 0), q / (1 - p)),
    )


PRIORS = {
    "single": _single,
    "independent": _independent,
    "dependent": _dependent,
    "ordered": _ordered,
    "mvnormal": _mvnormal,
    "dirichlet": _dirichlet,
    "multinomial": _multinomial,
}
