"""Rows for `--data`, simulated from the model."""

from dataclasses import dataclass

import numpy as np

from .laws import Censored, Unresolved


@dataclass(frozen=True)
class Row:
    cells: dict
    log_likelihood: object  # of the named values


def _row(dice, readings, truth, d, censor=False):
    laws = readings.single(truth | {"d": d})
    seen = [law.at_score(dice.rng.normal()).item() for law in laws]
    if not np.isfinite(seen).all():
        raise Unresolved("not representable")
    cells = {"d": d} | {k: repr(float(x)) for k, x in readings.cells(*seen).items()}
    law, y = laws[0], seen[0]
    if censor and "y" in cells and law.low + law.discrete < y < law.high - law.discrete:
        sign = "<" if law.discrete and y == 0 else dice.pick("<", ">")
        side = law.discrete * (1 if sign == "<" else -1)
        limit = y + side / 2
        written = limit if dice.pick(True, False, False, False) else y + side
        dice.tags.add("data:censored cell")

        def beyond(values):
            law = readings.single(values | {"d": d})[0]
            return np.log(law.cdf(limit) if sign == "<" else law.sf(limit))

        return Row(cells | {"y": f"{sign}{written!r}"}, beyond)
    if isinstance(law, Censored) and y in (law.low, law.high):
        dice.tags.add("data:at a limit")
        cells["y"] = dice.pick("", "<" if y == law.low else ">") + cells["y"]

    def exactly(values):
        laws = readings.single(values | {"d": d})
        return sum(law.log_density(x) for law, x in zip(laws, seen, strict=True))

    return Row(cells, exactly)


def _few(dice, prior, readings, censor=False):
    truth = prior.at_scores(dice.rng.normal(size=2))
    return [
        _row(dice, readings, truth, dice.pick(0.5, 1.0, 1.3), censor and number % 2 == 0)
        for number in range(dice.count(1, 6))
    ]


def _in_the_tail(dice, prior, readings):
    truth = prior.at_scores([dice.pick(-1, 1) * dice.uniform(3.5, 5.5), dice.rng.normal()])
    return [_row(dice, readings, truth, dice.pick(1.0, 2.0)) for _ in range(dice.count(4, 12))]


def _aliased(dice, prior, readings):
    """All at one design, so that a periodic model keeps all its modes."""
    truth, d = prior.at_scores(dice.rng.normal(size=2)), dice.uniform(0.6, 1.6)
    return [_row(dice, readings, truth, d) for _ in range(dice.count(1, 3))]


DATA = {
    "none": lambda dice, prior, readings: [],
    "few rows": _few,
    "censored rows": lambda dice, prior, readings: _few(dice, prior, readings, censor=True),
    "in the tail": _in_the_tail,
    "at one design": _aliased,
}
