"""Relations between EIGs that hold whatever their values, for models too large for quadrature."""

import math
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import boed

from .dice import Dice
from .judge import interval
from .larger import aimed, larger, reading
from .scenarios import write_toml


@dataclass(frozen=True)
class Answer:
    low: float
    high: float
    converged: bool

    def __add__(self, other):
        both = self.converged and other.converged
        return Answer(self.low + other.low, self.high + other.high, both)


@dataclass(frozen=True)
class Claim:
    """That the first EIG equals the second, or is at most the second."""

    first: Answer
    second: Answer
    equal: bool = True
    must_converge: bool = True

    @property
    def fault(self):
        """Two sound 95% intervals fail to meet about once in 200, and rarely by a fifth more."""
        a, b = self.first, self.second
        gap = max(a.low - b.high, b.low - a.high if self.equal else -math.inf)
        widths = [w for w in (a.high - a.low, b.high - b.low) if w < math.inf]
        if gap > 0.1 * sum(widths) + 1e-12:
            return "broken"
        return "unconverged" if self.must_converge and not (a.converged and b.converged) else None


def _rank(sections, company=(), **options):
    """The answer at d = 1, ranked after the designs in `company`."""
    candidates = {f"other{i}": {"d": d} for i, d in enumerate(company)} | {"own": {"d": 1}}
    with tempfile.TemporaryDirectory() as folder:
        path = write_toml(Path(folder) / "scenario.toml", sections | {"candidates": candidates})
        ranking = boed.rank(boed.load(path), workers=1, **options)
    own = next(estimate for estimate in ranking if estimate.name == "own")
    return Answer(*interval(own), own.converged)


def _compare(rank, first, second, equal=True):
    return Claim(rank(first.sections()), rank(second.sections()), equal)


def _units(dice, model, rank):
    def moved(piece):
        unit = dice.log_uniform(1e-9, 1e9)
        return replace(piece, unit=unit, origin=unit * dice.pick(0, dice.log_uniform(10, 1e7)))

    parameters, readings = (tuple(map(moved, p)) for p in (model.parameters, model.readings))
    return _compare(rank, model, replace(model, parameters=parameters, readings=readings))


def _order(dice, model, rank):
    return _compare(rank, model, replace(model, backwards=True))


def _centring(dice, model, rank):
    a, b, *rest = model.parameters
    model = replace(model, parameters=(a, replace(b, parent=0), *rest))
    return _compare(rank, model, replace(model, centred=False))


def _repeats(dice, model, rank):
    (first, *rest), n = model.readings, dice.pick(2, 3, 6)
    repeated = replace(model, readings=(replace(first, repeats=n), *rest))
    return _compare(rank, repeated, replace(model, readings=(*[first] * n, *rest)))


def _mapped_targets(dice, model, rank):
    model = aimed(model, 2)
    s, t = model.targets
    targets = dice.pick(
        (f"{s} + {t}", f"1e-6 * ({s} - {t})"),
        (f"sigmoid(3 * {s})", f"{t}^3"),
        (s, f"{t} * exp(tanh({s}))"),
        (f"exp({s} / 3)", f"{t} + {s}^2"),
    )
    return _compare(rank, model, replace(model, targets=targets))


def _fewer_targets(dice, model, rank):
    return _compare(rank, aimed(model, dice.pick(1, 2)), aimed(model, 0), equal=False)


def _another_reading(dice, model, rank):
    more = (*model.readings, reading(dice, len(model.parameters)))
    return _compare(rank, model, replace(model, readings=more), equal=False)


def _independent(dice, model, rank):
    count = dice.pick(0, 1)
    first, second = (aimed(larger(dice, 3), count).sections(prefix) for prefix in "ab")
    both = {name: first[name] | second[name] for name in first}
    if count:
        both["goal"] = {"targets": first["goal"]["targets"] + second["goal"]["targets"]}
    return Claim(rank(first) + rank(second), rank(both))


def _estimators(dice, model, rank):
    return Claim(*(rank(model.sections(), estimator=name) for name in ("pool", "adaptive")))


def _company(dice, model, rank):
    return Claim(rank(model.sections()), rank(model.sections(), (0.3, 1.6)))


def _company_predicting(dice, model, rank):
    """Nested Monte Carlo converges slowly, so a wide tolerance must do."""
    (target,) = aimed(model, 1).targets
    sections = replace(model, predict=f"normal({target}, 0.5)").sections()
    options = {"estimator": "nmc", "tolerance": 0.05}
    alone, beside = (rank(sections, company, **options) for company in ((), (3, 0.1)))
    return Claim(alone, beside, must_converge=False)


INVARIANCES = {
    "units and offsets": _units,
    "order": _order,
    "centred or standardised": _centring,
    "repeats or separate readings": _repeats,
    "one-to-one map of the targets": _mapped_targets,
    "targets gain no more than everything": _fewer_targets,
    "another reading": _another_reading,
    "independent problems add": _independent,
    "pool or adaptive": _estimators,
    "alone or in company": _company,
    "alone or in company, predicting by nmc": _company_predicting,
}


def name_of(seed):
    return [*INVARIANCES][seed % len(INVARIANCES)]


def claim(seed, **options):
    """Seeds take the invariances in turn."""
    dice = Dice(seed)
    return INVARIANCES[name_of(seed)](dice, larger(dice), partial(_rank, **options))
