"""Crosses the tables of pieces, by seed, into a scenario with a known EIG."""

import csv
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from .dice import Dice
from .earlier import DATA
from .goals import GOALS, Goal
from .laws import Censored, Truncated, Unresolved
from .oracle import Truth, solve
from .priors import PRIORS, flat_or_normal
from .readings import READINGS, Source

EIG_RANGE = (3e-4, 6)
_DEFINED_TO = 5.5  # normal scores; a model may be undefined beyond 5

# How often each kind is drawn, where that is not once.
_WEIGHTS = {
    "parameters": {"single": 9, "independent": 6, "dependent": 3},
    "readings": {"one": 8, "sharp": 3, "few repeats": 2, "many repeats": 2, "array of repeats": 2},
    "goal": {"everything": 4, "named": 3, "combined": 5, "predict": 2},
    "data": {"none": 12, "few rows": 2, "censored rows": 2, "in the tail": 2, "at one design": 0},
}


@dataclass(frozen=True)
class Model:
    """What a scenario means."""

    laws: dict
    parts: Callable
    goal: Goal = field(default_factory=Goal)
    rows: tuple = ()


@dataclass(frozen=True)
class Scenario:
    sections: dict
    model: Model
    tags: tuple
    truth: Truth | None = None
    redraws: tuple = ()  # for each draw that was passed over, the reason and its tags

    def write(self, folder):
        """Give the paths of the scenario and of its data, if it has any."""
        path = write_toml(folder / "scenario.toml", self.sections)
        if not self.model.rows:
            return path, None
        with (data := folder / "scenario.data.csv").open("w", newline="") as file:
            table = csv.DictWriter(file, self.model.rows[0].cells)
            table.writeheader()
            table.writerows(row.cells for row in self.model.rows)
        return path, data


def _toml(value):
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(x)}' for key, x in value.items())} }}"
    return json.dumps(value)


def write_toml(path, sections):
    path.write_text(
        "\n".join(
            f"[{name}]\n" + "".join(f"{key} = {_toml(x)}\n" for key, x in lines.items())
            for name, lines in sections.items()
            if lines
        )
    )
    return path


def _kind(dice, question, kinds):
    return dice.tagged(question, [k for k in kinds for _ in range(_WEIGHTS[question].get(k, 1))])


def _check_defined(prior, readings, goal, doses):
    """Every distribution, read or not, must be valid, with digits to spare, all over the prior."""
    edge = _DEFINED_TO * np.linspace(-1, 1, 5)
    values = prior.at_scores([np.repeat(edge, 5), np.tile(edge, 5)])
    laws = [law(values) for law in prior.laws.values()]
    laws += [law for d in doses for law in readings.single(values | {"d": d})]
    for law in laws + ([goal.future(values | {"d": 1.0})] if goal.future else []):
        if not np.isfinite(law.at_score(0.0)).all():
            raise Unresolved("not representable")
        while isinstance(law, Censored | Truncated):
            law = law.base
        low, high = law.at_score(-1.0), law.at_score(1.0)
        if not law.discrete and law.name != "beta" and (high - low <= 1e-13 * abs(high)).any():
            raise Unresolved("not representable")


def draw(dice):
    readings_kind = _kind(dice, "readings", READINGS)
    periodic = readings_kind == "periodic"
    priors = ["single"] if readings_kind == "sharp" else PRIORS
    prior = (flat_or_normal if periodic else PRIORS[_kind(dice, "parameters", priors)])(dice)
    parameters = prior.parameters()
    gain = dice.log_uniform(0.4, 150 if len(parameters) == 1 else 12)
    signals = [parameter.signal(dice) for parameter in parameters]
    source = Source(dice, signals, prior.at_scores([0, 0]) | {"d": 1.0}, gain)
    readings = READINGS[readings_kind](source)
    goal_kind = _kind(dice, "goal", [k for k, (least, _) in GOALS.items() if least <= len(signals)])
    goal = GOALS[goal_kind][1](dice, prior, parameters, replace(source, gain=dice.uniform(1, 5)))
    if periodic:
        data_kind = dice.tagged("data", ["at one design", "at one design", "few rows", "none"])
    else:
        data_kind = _kind(dice, "data", DATA)
    rows = DATA[data_kind](dice, prior, readings)
    design = {"d": 1.0} | readings.design
    _check_defined(prior, readings, goal, np.ravel(design["d"]))
    forms = {"d": {"low": 0.1, "high": 2}, "n": {"low": 0, "high": 10_000, "integer": True}}
    sections = {
        "parameters": prior.lines,
        "design": {
            k: forms[k] | ({"size": len(x)} if np.ndim(x) else {}) for k, x in design.items()
        },
        "model": goal.formulas,
        "observations": readings.lines,
        "goal": goal.lines,
        "candidates": {"only": design},
    }
    return Scenario(
        sections, Model(prior.laws, readings.parts, goal, rows), tuple(sorted(dice.tags))
    )


def generate(seed):
    """The seed's first draw that the oracle can solve, and whose EIG is in range."""
    redraws = []
    for attempt in itertools.count():
        dice = Dice(seed, attempt)
        try:
            with np.errstate(all="ignore"):
                scenario = draw(dice)
            truth = solve(scenario.model)
            if truth != Truth(0, 0) or "readings:no repeats" not in dice.tags:
                _check_range(truth.eig)
        except Unresolved as reason:
            redraws.append((str(reason), tuple(sorted(dice.tags))))
        else:
            return replace(scenario, truth=truth, redraws=tuple(redraws))


def _check_range(eig):
    if not EIG_RANGE[0] < eig < EIG_RANGE[1]:
        raise Unresolved("EIG out of range")
