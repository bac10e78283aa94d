"""Models too large for quadrature, each of which can be written in many ways."""

from dataclasses import dataclass, replace

from .dice import Dice

_PRIORS = ["normal({}, {})"] * 3 + ["laplace({}, {})", "student_t(6, {}, {})"]

# Of a linear predictor `x`. Readings that have a unit and an origin take them.
_READINGS = [
    "normal({origin} + {unit} * {x}, {unit})",
    "normal({origin} + {unit} * {x}, {unit} * exp(tanh({x}) / 3))",
    "student_t(4, {origin} + {unit} * {x}, {unit})",
    "censored(normal({origin} + {unit} * {x}, {unit}), low={origin} - {unit} / 2)",
    "lognormal(log({unit}) + {x}, 0.8)",
    "gamma(3, scale={unit} * exp(tanh({x} / 2)))",
    "poisson(3 * exp(2 * tanh({x} / 3)))",
    "binomial(4, sigmoid({x}))",
]


@dataclass(frozen=True)
class Parameter:
    prior: str
    parent: int | None  # the earlier parameter that it is centred on
    unit: float = 1
    origin: float = 0


@dataclass(frozen=True)
class Reading:
    template: str
    slopes: dict  # by parameter
    repeats: int = 1
    unit: float = 1
    origin: float = 0


@dataclass(frozen=True)
class Larger:
    parameters: tuple
    readings: tuple
    targets: tuple = ()  # formulas of {0}, {1}, ...: the parameters in plain units
    predict: str | None = None
    centred: bool = True
    backwards: bool = False

    def sections(self, prefix=""):
        plain = [f"{prefix}u{i}" for i in range(len(self.parameters))]
        priors, formulas, observations = {}, {}, {}
        for i, p in enumerate(self.parameters):
            name, centre = f"{prefix}p{i}", "0" if p.parent is None else f"0.6 * {plain[p.parent]}"
            if self.centred:
                priors[name] = p.prior.format(f"{p.origin} + {p.unit} * {centre}", p.unit)
                formulas[plain[i]] = f"({name} - {p.origin}) / {p.unit}"
            else:
                priors[name], formulas[plain[i]] = p.prior.format(0, 1), f"{centre} + {name}"
        for i, r in enumerate(self.readings):
            x = f"(d * ({' + '.join(f'{c} * {plain[j]}' for j, c in r.slopes.items())}))"
            text = r.template.format(x=x, unit=r.unit, origin=r.origin)
            line = text if r.repeats == 1 else {"distribution": text, "repeats": str(r.repeats)}
            observations[f"{prefix}y{i}"] = line
        targets = {f"{prefix}t{i}": t.format(*plain) for i, t in enumerate(self.targets)}
        goal = {"targets": [*targets]} if targets else {}
        step = -1 if self.backwards else 1
        return {
            "parameters": dict([*priors.items()][::step]),
            "design": {"d": {"low": 0, "high": 3}},
            "model": formulas | targets,
            "observations": dict([*observations.items()][::step]),
            "goal": {"predict": self.predict.format(*plain)} if self.predict else goal,
        }


def reading(dice, size):
    used = sorted(dice.rng.choice(size, 2, replace=False).tolist())
    slopes = {j: dice.pick(-1, 1) * dice.uniform(0.3, 1) for j in used}
    return Reading(dice.pick(*_READINGS), slopes)


def larger(dice: Dice, size=None):
    """With everything for its goal, or one or two of the parameters that the first reading uses."""
    size = size or dice.pick(3, 4, 5, 6)
    parameters = [
        Parameter(dice.pick(*_PRIORS), dice.pick(None, *range(i)) if i % 2 else None)
        for i in range(size)
    ]
    model = Larger(tuple(parameters), tuple(reading(dice, size) for _ in range(dice.pick(2, 3, 4))))
    return aimed(model, dice.pick(0, 1, 2))


def aimed(model, count):
    return replace(model, targets=tuple(f"{{{j}}}" for j in model.readings[0].slopes)[:count])
