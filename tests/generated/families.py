"""The distributions of one variable: how each is written, and what it means in scipy.stats."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import stats

from .dice import rounded
from .formulas import exp, formula, vector
from .laws import Beta, Censored, Counts, Listed, Plain, Truncated, Unresolved, columns

_Z95 = float(stats.norm.ppf(0.95))


@dataclass(frozen=True)
class Piece:
    text: str
    law: Callable  # of the named values


@dataclass(frozen=True)
class Family:
    roles: str  # the arguments that parameters may drive
    draw: Callable  # Arguments -> formulas
    meaning: Callable  # their values -> Law
    written: Callable = lambda *formulas: formulas  # -> the signature's arguments


def _located(s):
    return s.location(), s.scale()


def _in_logs(s):
    width = s.positive("scale", s.either((0.1, 1), (1.5, 4)), reach=1)
    return s.location(rounded(np.log(s.unit)), 0.5), width


def _gamma(s):
    shape = s.shape((1, 30), (0.05, 0.6))
    return shape, s.scale(noise=0.4)


def _beta(s):
    first = s.shape((1, 20), (0.1, 0.7))
    return first, s.positive("second shape", s.either((1, 20), (0.1, 2)), reach=1.2)


def _rate(s):
    typical = s.size((0.002, 0.3) if s.heavy else (0.5, 40), (1e3, 1e12))
    return s.positive("scale", typical, noise=typical**-0.5)


def _binomial(s):
    n, typical = s.trials()
    return n, s.chance(typical)


def _negative_binomial(s):
    mean = s.positive("scale", s.size((0.5, 15), (100, 1e6)), noise=0.5)
    return mean, s.shape((2, 30), (0.2, 1))


def shares(s):
    """Three chances that sum to 1."""
    first, second = s.chance(), s.positive("shape", s.dice.log_uniform(0.3, 3), reach=3)
    return first, (1 - first) * second / (1 + second), (1 - first) / (1 + second)


def _norm(mean, sd):
    return Plain(stats.norm, mean, sd)


def _lognorm(meanlog, sdlog):
    return Plain(stats.lognorm, sdlog, 0, np.exp(meanlog))


def _scaled_gamma(shape, scale):
    return Plain(stats.gamma, shape, 0, scale)


def _by_range(draw, meaning):
    """With constant arguments only, which is all that a gamma's or beta's range may have."""

    def written(*formulas):
        ends = meaning(*(f.value({}) for f in formulas)).ppf([0.05, 0.95])
        if meaning is not _scaled_gamma and ends[1] > 1 - 1e-6:
            raise Unresolved("not representable")
        return map(formula, ends)

    return Family("", draw, meaning, written)


_LOCATED, _SHAPED = "location, scale", "scale, shape"

FAMILIES = {
    "normal(mean, sd)": Family(_LOCATED, _located, _norm),
    "normal(mean, variance=)": Family(_LOCATED, _located, _norm, lambda m, s: (m, s**2)),
    "normal(q05=, q95=)": Family(
        _LOCATED, _located, _norm, lambda m, s: (m - _Z95 * s, m + _Z95 * s)
    ),
    "lognormal(meanlog, sdlog)": Family(_LOCATED, _in_logs, _lognorm),
    "lognormal(q05=, q95=)": Family(
        _LOCATED, _in_logs, _lognorm, lambda m, s: (exp(m - _Z95 * s), exp(m + _Z95 * s))
    ),
    "halfnormal(sd)": Family("scale", lambda s: [s.scale()], lambda s: Plain(stats.halfnorm, 0, s)),
    "student_t(df, loc, scale)": Family(
        "location, scale, shape",
        lambda s: (s.shape((3, 30), (1, 2.5)), *_located(s)),
        partial(Plain, stats.t),
    ),
    "laplace(loc, scale)": Family(_LOCATED, _located, partial(Plain, stats.laplace)),
    "uniform(low, high)": Family(
        _LOCATED,
        _located,
        lambda m, s: Plain(stats.uniform, m - s, 2 * s),
        lambda m, s: (m - s, m + s),
    ),
    "loguniform(low, high)": Family(
        _LOCATED,
        _in_logs,
        lambda m, s: Plain(stats.loguniform, np.exp(m - 2 * s), np.exp(m + 2 * s)),
        lambda m, s: (exp(m - 2 * s), exp(m + 2 * s)),
    ),
    "beta(a, b)": Family("shape, second shape", _beta, Beta),
    "beta(q05=, q95=)": _by_range(_beta, Beta),
    "gamma(shape, rate=)": Family(_SHAPED, _gamma, _scaled_gamma, lambda k, s: (k, 1 / s)),
    "gamma(shape, scale=)": Family(_SHAPED, _gamma, _scaled_gamma),
    "gamma(q05=, q95=)": _by_range(_gamma, _scaled_gamma),
    "exponential(rate=)": Family(
        "scale", lambda s: [s.scale()], lambda s: _scaled_gamma(1, s), lambda s: [1 / s]
    ),
    "exponential(scale=)": Family("scale", lambda s: [s.scale()], lambda s: _scaled_gamma(1, s)),
    "bernoulli(p)": Family("chance", lambda s: [s.chance()], lambda p: Plain(stats.binom, 1, p)),
    "categorical(probs)": Family(
        "chance, shape", shares, lambda *p: Listed(columns(*p)), lambda *p: [vector(p)]
    ),
    "binomial(n, p)": Family("chance", _binomial, partial(Counts, stats.binom)),
    "poisson(rate)": Family("scale", lambda s: [_rate(s)], partial(Counts, stats.poisson)),
    "negative_binomial(mean=, dispersion=)": Family(
        _SHAPED, _negative_binomial, lambda mean, r: Plain(stats.nbinom, r, r / (r + mean))
    ),
}

WRAPPERS = {"truncated": Truncated, "censored": Censored}


def call(dice, signature, arguments):
    """The text of a call. Arguments that need no name are sometimes given one."""
    name, names = signature[:-1].split("(")
    named = dice.pick(False, False, True)
    parts = [
        f"{key.rstrip('=')}={argument}" if named or key.endswith("=") else str(argument)
        for key, argument in zip(names.split(", "), arguments, strict=True)
    ]
    return f"{name}({', '.join(parts)})"


def piece(signature, arguments):
    family = FAMILIES[signature]
    formulas = family.draw(arguments)
    return Piece(
        call(arguments.dice, signature, family.written(*formulas)),
        lambda values: family.meaning(*(f.value(values) for f in formulas)),
    )


def limited(wrapper, base, **ends):
    ends = {key: formula(end) for key, end in ends.items()}

    def law(values):
        limits = {"low": -np.inf, "high": np.inf} | {k: e.value(values) for k, e in ends.items()}
        return WRAPPERS[wrapper](base.law(values), **limits)

    limits = ", ".join(f"{key}={end}" for key, end in ends.items())
    return replace(base, text=f"{wrapper}({base.text}, {limits})", law=law)


# Ranges for the normal scores of the limits.
_LIMITS = {
    "low": {"low": (-1.5, 0.5)},
    "high": {"high": (-0.5, 1.5)},
    "both": {"low": (-1.8, -0.3), "high": (0.3, 1.8)},
    "far out": {"low": (-4.5, -2.5), "high": (2.5, 4.5)},
    "upper tail": {"low": (2, 5)},
    "lower tail": {"high": (-5, -2)},
}


def wrapped(dice, purpose, base, wrappers, typical):
    """`base` inside each of `wrappers`, with limits placed by its law at the `typical` values."""
    for depth, wrapper in enumerate(wrappers):
        where = dice.kind(f"{purpose} limits {depth}", [*_LIMITS, "low", "high", "both"])
        law = base.law(typical)
        ends = {k: law.at_score(dice.uniform(*z)).item() for k, z in _LIMITS[where].items()}
        if not np.isfinite([*ends.values()]).all():
            raise Unresolved("not representable")
        if law.discrete:
            ends = _count_limits(dice, wrapper, law, ends)
            dice.tags.add(f"limits:{wrapper} count")
        else:
            spread = (law.at_score(0.5) - law.at_score(-0.5)).item()
            ends = {k: rounded(end, min(spread, abs(end)) / 100) for k, end in ends.items()}
        if ends.get("low", -np.inf) >= ends.get("high", np.inf):
            raise Unresolved("no room between the limits")
        base = limited(wrapper, base, **ends)
        dice.tags |= {f"{purpose.split()[0]}:{wrapper}(dist, low=, high=)", f"limits:{where}"}
    if len(wrappers) > 1:
        dice.tags.add("limits:nested")
    return base


def _count_limits(dice, wrapper, law, ends):
    """Leave two counts or more, and cut some off if there are enough."""
    least, most = law.at_score(-7).item(), law.at_score(7).item()
    low = min(max(ends.get("low", -np.inf), least + 1), most - 1) if "low" in ends else least
    high = max(min(ends.get("high", np.inf), most - 1), low + 1)
    slack = dice.pick(0, 0, 0.5) if wrapper == "truncated" else 0
    return {k: end for k, end in {"low": low - slack, "high": high + slack}.items() if k in ends}
