"""Observations. To the oracle an outcome is a few parts, independent given the parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import stats

from .arguments import Arguments, Signal
from .dice import rounded
from .families import FAMILIES, WRAPPERS, call, limited, piece, shares, wrapped
from .formulas import DESIGN, sigmoid, sin, tanh, variable, vector
from .laws import Listed, Odds, Plain, Unresolved, columns, multinomial, tallies
from .summaries import summary


@dataclass(frozen=True)
class Readings:
    lines: dict  # of [observations]
    parts: Callable  # named values -> the laws of the outcome's parts
    single: Callable  # named values -> the laws of the parts of one row of data
    cells: Callable = lambda y: {"y": y}  # those parts' values -> the row
    design: dict = field(default_factory=dict)  # values besides d = 1


@dataclass(frozen=True)
class Source:
    """What a reading is made from."""

    dice: object
    signals: list
    typical: dict
    gain: float

    def arguments(self, purpose, roles):
        """Give each signal a role, and mix those that get the same one."""
        dice, driven = self.dice, {}
        for number, signal in enumerate(self.signals):
            role = dice.kind(f"{purpose} role {number}", [roles[0], *roles])
            if signal.count and roles == ["chance"] and number and self.dice.pick(True, False):
                driven["location"] = signal  # a binomial takes it for its number of trials
            driven[role] = _mixed(dice, driven[role], signal) if role in driven else signal
        designed = {
            role: replace(s, index=DESIGN * s.index, ratio=s.ratio and DESIGN * s.ratio)
            for role, s in driven.items()
        }
        return Arguments(dice, purpose, designed, self.gain)

    def scalar(self, purpose, signatures=None, wrappers=(), roles=None):
        signature = self.dice.kind(purpose, signatures or INFORMATIVE)
        self.dice.tags.add(f"{purpose.split()[0]}:{signature}")
        roles = roles or (
            _SUMMED[signature] if signatures is _SUMMED else FAMILIES[signature].roles
        )
        arguments = self.arguments(purpose, roles.split(", "))
        base = wrapped(self.dice, purpose, piece(signature, arguments), wrappers, self.typical)
        return base, set(arguments.signals)


def _mixed(dice, first, second):
    index = first.index + dice.pick(-1, 1) * dice.log_uniform(0.2, 1) * second.index
    ratio = first.ratio and second.ratio and first.ratio * second.ratio
    return Signal(index * 0.7, first.light and second.light, ratio)


INFORMATIVE = [signature for signature, family in FAMILIES.items() if family.roles]
_LOCATED = ["normal(mean, sd)", "laplace(loc, scale)", "student_t(df, loc, scale)"]
# The roles under which many readings have sufficient statistics.
_SUMMED = {
    signature: "scale" if signature.startswith(("laplace", "gamma", "negative")) else family.roles
    for signature, family in FAMILIES.items()
    if family.roles and not signature.startswith(("student", "uniform", "loguniform", "beta"))
}
_COUNTS = ["bernoulli(p)", "binomial(n, p)", "poisson(rate)", "categorical(probs)"]
_WRAPPINGS = [[]] * 6 + [["truncated"], ["censored"]] * 2
_WRAPPINGS += [["truncated", "censored"], ["truncated", "truncated"]]


def _once(base, roles):
    return Readings(
        {"y": base.text}, lambda v: summary(base.law(v), 1, roles), lambda v: [base.law(v)]
    )


def _one(source):
    return _once(*source.scalar("reading", wrappers=source.dice.kind("wrappers", _WRAPPINGS)))


def _sharp(source):
    """Worth several nats."""
    source = replace(source, gain=source.dice.log_uniform(25, 250))
    wrappers = source.dice.kind("wrappers", [[], [], [], ["censored"]])
    signatures = [*_LOCATED, "normal(q05=, q95=)", "uniform(low, high)"]
    return _once(*source.scalar("reading", signatures, wrappers, roles="location"))


def _two(source):
    first = _one(source)
    second, roles = replace(source, signals=source.signals[::-1]).scalar("reading z")
    return _with(first, second.text, lambda v: summary(second.law(v), 1, roles))


def _with(first, text, parts):
    return replace(
        first, lines=first.lines | {"z": text}, parts=lambda v: first.parts(v) + parts(v)
    )


def _ancillary(source):
    """Beside a reading that no parameter reaches."""
    signature = source.dice.kind("ancillary", [s for s in FAMILIES if s not in INFORMATIVE])
    source.dice.tags.add(f"reading:{signature}")
    return _with(_one(source), piece(signature, Arguments(source.dice, "noise")).text, lambda v: [])


def _repeated(source, counts, signatures=None, wrappers=(), limit=lambda base: base):
    """With several `counts`, each is of one element of an array design."""
    source = replace(source, gain=source.gain / np.sqrt(max(*counts, 1)))
    base, roles = source.scalar("reading", signatures, wrappers)
    base = limit(base)
    doses = [1.0, 1.5, 0.6][: len(counts)]

    def parts(v):
        laws = [base.law(v | {"d": d}) for d in doses]
        return [p for law, n in zip(laws, counts, strict=True) for p in summary(law, n, roles)]

    design = {"n": counts[0]} if len(counts) == 1 else {"n": counts, "d": doses}
    if len(counts) > 1 and ("categorical" in base.text or "(d * " not in base.text):
        raise Unresolved("not an array")
    line = {"distribution": base.text, "repeats": "n"}
    return Readings({"y": line}, parts, lambda v: [base.law(v)], design=design)


def _none(source):
    unread = _repeated(source, [0], wrappers=source.dice.kind("wrappers", _WRAPPINGS))
    if source.dice.kind("alone", [True, False, False]):
        return unread
    other, roles = source.scalar("reading z")
    return _with(unread, other.text, lambda v: summary(other.law(v), 1, roles))


def _few(source):
    n = source.dice.pick(2, 2, 3) if len(source.signals) == 1 else 2
    return _repeated(source, [n], wrappers=source.dice.kind("wrappers", _WRAPPINGS))


def _many(source):
    return _repeated(source, [source.dice.count(5, 5000)], _SUMMED)


def _many_limited(source):
    """Counts held to a few values, so that their tallies can be listed."""
    dice = source.dice
    wrapper = dice.kind("wrapper", WRAPPERS)
    dice.tags |= {f"limits:{wrapper} count", f"reading:{wrapper}(dist, low=, high=)"}

    def limit(base):
        low = min(base.law(source.typical).at_score(-0.5).item(), 5)
        return limited(wrapper, base, low=low, high=low + dice.pick(1, 2, 3))

    return _repeated(source, [dice.count(4, 12)], _COUNTS[1:3], limit=limit)


def _array(source):
    dice = source.dice
    if dice.kind("summed", [True, False]):
        counts = dice.pick([dice.count(2, 200), 0, dice.count(1, 20)], [3, dice.count(1, 50)])
        return _repeated(source, counts, _SUMMED)
    counts = dice.pick([1, 1], [0, 2], [1, 0, 1], [0, 1])
    return _repeated(source, counts, wrappers=dice.kind("wrappers", _WRAPPINGS))


def _shifted(source):
    """The second reading is moved by the first, which is known, so the move teaches nothing."""
    first = _one(source)
    law = first.single(source.typical)[0]
    centre, top = law.at_score(0.0).item(), law.at_score(1.5).item()
    shift = tanh((variable("y") - centre) / (rounded(top - centre) or 1))
    arguments = source.arguments("reading z", ["location", "scale"])
    mean, sd = arguments.location(), arguments.scale()
    text = f"normal({mean + rounded(3 * arguments.unit) * shift}, {sd})"
    return _with(first, text, lambda v: [Plain(stats.norm, mean.value(v), sd.value(v))])


def _conditional(source):
    """A count, and then a binomial whose trials or whose chance depend on it."""
    dice, top = source.dice, 8
    count, _ = source.scalar("reading", _COUNTS)
    text = f"censored({count.text}, high={top})"
    index, y = source.signals[-1].index, variable("y")
    n, p = dice.pick((y, sigmoid(index)), (y * 0 + 3, sigmoid((y - 0.7) * index)))

    def single(v):
        law = count.law(v)
        return [Listed(np.hstack([law.masses(top - 1), law.sf(np.array([[top - 1.0]]))]))]

    def parts(v):
        given = [
            Plain(stats.binom, n.value(v | {"y": k}), p.value(v | {"y": k})) for k in range(top + 1)
        ]
        chances = single(v)[0].chances.T
        return [
            Listed(
                np.hstack([c[:, None] * z.masses(top) for c, z in zip(chances, given, strict=True)])
            )
        ]

    return Readings({"y": text, "z": f"binomial({n}, {p})"}, parts, single)


def _periodic(source):
    dice = source.dice
    wave = sin(dice.log_uniform(4, 80) * DESIGN * source.signals[0].index)
    signature = dice.kind("reading", _LOCATED[:1] * 2 + _LOCATED)
    arguments = Arguments(dice, "reading", {"location": Signal(wave)}, dice.log_uniform(3, 40))
    return _once(piece(signature, arguments), {"location"})


def _vector(source, signature, arguments, parts, elements):
    source.dice.tags.add(f"reading:{signature}")

    def cells(*values):
        return {f"y[{i}]": x for i, x in enumerate(elements(*values))}

    return Readings({"y": call(source.dice, signature, arguments)}, parts, parts, cells)


def _mvnormal(source):
    """The second element, less its regression on the first, is independent of it."""
    first = source.arguments("reading", ["location", "scale"])
    second = replace(source, signals=source.signals[-1:]).arguments("reading z", ["location"])
    m, s, n = first.location(), first.scale(), second.location()
    ratio, r = rounded(second.unit / first.unit), source.dice.uniform(-0.95, 0.95)
    slope, rest = r * ratio, ratio * np.sqrt(1 - r * r)
    m0 = np.ravel(m.value(source.typical))[0]

    def parts(v):
        mean, sd = m.value(v), s.value(v)
        return [
            Plain(stats.norm, mean, sd),
            Plain(stats.norm, n.value(v) - slope * (mean - m0), rest * sd),
        ]

    cov = [[s**2, slope * s**2], [slope * s**2, (ratio * s) ** 2]]
    arguments = [vector([m, n]), vector(cov)]
    return _vector(
        source, "mvnormal(mean, cov)", arguments, parts, lambda y, e: (y, e + slope * (y - m0))
    )


def _dirichlet(source):
    """The odds of the first share, and of the second against the third, are independent."""
    s = source.arguments("reading", ["shape", "second shape"])
    alpha = [
        s.shape((1, 20), (0.2, 0.8)),
        s.positive("second shape", s.either((1, 20), (0.2, 2)), reach=1.2),
    ]
    third = s.either((1, 20), (0.2, 2))

    def parts(v):
        i, j = (a.value(v) for a in alpha)
        return [Odds(i, j + third), Odds(j, third)]

    def elements(x, y):
        return x / (1 + x), y / (1 + y) / (1 + x), 1 / (1 + y) / (1 + x)

    return _vector(source, "dirichlet(alpha)", [vector([*alpha, third])], parts, elements)


def _multinomial(source):
    n, chances = source.dice.count(1, 25), shares(source.arguments("reading", ["chance", "shape"]))
    return _vector(
        source,
        "multinomial(n, probs)",
        [n, vector(chances)],
        lambda v: [multinomial(n, columns(*(p.value(v) for p in chances)))],
        lambda k: tallies(n, 3)[int(k)],
    )


READINGS = {
    "one": _one,
    "sharp": _sharp,
    "two": _two,
    "ancillary": _ancillary,
    "no repeats": _none,
    "few repeats": _few,
    "many repeats": _many,
    "many limited repeats": _many_limited,
    "array of repeats": _array,
    "shifted by an earlier": _shifted,
    "given an earlier": _conditional,
    "periodic": _periodic,
    "mvnormal": _mvnormal,
    "dirichlet": _dirichlet,
    "multinomial": _multinomial,
}
