"""The quick part of `python -m benchmarks generated`, and checks of its oracle and its judge."""

import ast
import inspect
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from generated import invariances, judge
from generated.dice import Dice
from generated.earlier import Row
from generated.goals import Goal
from generated.laws import (
    Censored,
    Counts,
    Odds,
    Plain,
    Truncated,
    Unresolved,
    columns,
    multinomial,
)
from generated.oracle import solve, tolerance
from generated.scenarios import Model, draw
from generated.summaries import summary
from scipy import special, stats
from support import KNOWN, ROOT

from boed.distributions.catalogue import CATALOGUE

SEEDS = range(40)
# These only end hard runs early, with wider intervals. The benchmark uses the defaults.
QUICK = {"effort": 0.01, "tolerance": 0.02}
trial = cache(partial(judge.trial, **QUICK))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_scenario_is_refused_or_confidently_wrong(seed):
    assert trial(seed).fault in (None, "missed", "unconverged"), str(trial(seed))


def test_intervals_hold_and_most_converge_on_a_small_budget():
    misses = [str(trial(seed)) for seed in SEEDS if not trial(seed).covered]
    assert len(misses) <= stats.binom.ppf(0.95, len(SEEDS), 0.05), "\n".join(misses)
    assert sum(trial(seed).converged for seed in SEEDS) > len(SEEDS) / 2


@pytest.mark.parametrize("seed", range(4), ids=invariances.name_of)
def test_invariance(seed):
    claim = invariances.claim(seed, **QUICK)
    assert claim.fault != "broken", claim


def test_a_biased_answer_fails_the_judge(monkeypatch):
    def biased(estimate):
        return tuple(end + 4 * tolerance(estimate.eig) for end in estimate.interval)

    sound = trial(1)
    monkeypatch.setattr(judge, "interval", biased)
    assert (sound.fault, judge.trial(1).fault) == (None, "far off")
    assert replace(sound, interval=(0, np.inf), converged=False).fault == "unconverged"


def test_a_biased_answer_breaks_an_invariance():
    low, high = invariances.Answer(1, 1.04, True), invariances.Answer(1.06, 1.1, True)
    assert invariances.Claim(low, high).fault == "broken"
    assert invariances.Claim(high, low, equal=False).fault == "broken"
    assert not invariances.Claim(low, high, equal=False).fault


def test_every_distribution_is_drawn_as_a_prior_and_as_a_reading():
    drawn = set()
    for seed in range(600):
        try:
            with np.errstate(all="ignore"):
                drawn.update(draw(Dice(seed)).tags)
        except Unresolved:
            continue
    wanted = set()
    for name, makers in CATALOGUE.items():
        for maker in makers:
            arguments = inspect.signature(maker).parameters.values()
            names = ", ".join(a.name + "=" * (a.kind is a.KEYWORD_ONLY) for a in arguments)
            wanted |= {f"{use}:{name}({names})" for use in ("prior", "reading")}
    assert wanted - drawn == {"prior:censored(dist, low=, high=)"}


def test_the_oracle_shares_no_code_with_the_engine():
    users = set()
    for path in (ROOT / "tests" / "generated").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or "", *(n.name for n in node.names)]
                if {n.split(".")[0] for n in names} & {"boed", "support", "judge", "invariances"}:
                    users.add(path.stem)
    assert users == {"judge", "invariances"}


def normal(mean=0, sd=1):
    return Plain(stats.norm, mean, sd)


def model(*readings, a=None, b=None, rows=(), **goal):
    laws = {"a": lambda v: a or normal()} | ({"b": b} if b else {})
    return Model(laws, lambda v: [reading(v) for reading in readings], Goal(**goal), rows)


def with_nuisance(weight, sd, **options):
    return model(lambda v: normal(v["a"] + weight * v["b"], sd), b=lambda v: normal(), **options)


def level(values):
    return values["level"]


def above(c):
    return {"grid": lambda p, n: p.product(n, [c]), "label": lambda v: v["t"] > c}


def along(target, solve):
    return {"grid": lambda p, n: p.level_sets(n, target, [("a", solve)]), "label": level}


FOLDED = {"grid": lambda p, n: p.folded(n, 0), "label": level}
FOUR_FIVES = [Row({}, lambda v: normal(v["a"]).log_density(5))] * 4

CLOSED_FORMS = {
    "weak": (model(lambda v: normal(0.05 * v["a"])), np.log1p(0.05**2) / 2),
    "sharp, offset": (model(lambda v: normal(1e9 + 100 * v["a"])), np.log1p(1e4) / 2),
    "two readings": (model(*[lambda v: normal(2 * v["a"])] * 2), np.log(9) / 2),
    "huge counts": (model(lambda v: Counts(stats.poisson, 1e12 + 3e6 * v["a"])), np.log(10) / 2),
    "bounded noise": (
        model(lambda v: Plain(stats.uniform, v["a"], 0.2), a=Plain(stats.uniform)),
        0.1 - np.log(0.2),
    ),
    "log scale": (
        model(lambda v: Plain(stats.lognorm, 1, 0, v["a"]), a=Plain(stats.lognorm, 4)),
        np.log(17) / 2,
    ),
    "beta reading near 1": (
        model(lambda v: Odds(1, v["a"]), a=Plain(stats.gamma, 10, 0, 0.02)),
        special.digamma(11) - np.log(10),
    ),
    "sparse beta": (
        model(lambda v: multinomial(1, columns(v["a"], 1 - v["a"])), a=Plain(stats.beta, 0.1, 0.1)),
        np.log(2) + special.digamma(1.1) - special.digamma(1.2),
    ),
    "nuisance": (with_nuisance(1, 1, label=level), np.log(1.5) / 2),
    "sum": (
        with_nuisance(0, 1, **along(lambda v: v["a"] + v["b"], lambda t, a: (t - a, 1))),
        np.log(2 / 1.5) / 2,
    ),
    "dependent": (
        model(
            lambda v: normal(v["a"]),
            b=lambda v: normal(v["a"]),
            **along(lambda v: v["b"], lambda t, a: (t, 1)),
        ),
        np.log(2 / 1.5) / 2,
    ),
    "predict": (
        model(lambda v: normal(v["a"]), future=lambda v: normal(v["a"])),
        np.log(4 / 3) / 2,
    ),
    "data in the tail": (model(lambda v: normal(v["a"]), rows=FOUR_FIVES), np.log(1.2) / 2),
}

# By other methods: each is also an answer that the estimators are tested against.
STORED = {
    ("censored", "tiled"): model(
        *(lambda v, s=s: Censored(normal(v["a"] + s, 0.05), -0.5, 0.5) for s in (-0.5, 0.5))
    ),
    ("clipped_target", "only"): with_nuisance(
        0.3, 0.3, grid=above(0)["grid"], label=lambda v: np.where(v["t"] > 0, v["level"], -1)
    ),
    ("squared_target", "only"): with_nuisance(0.3, 0.3, **FOLDED),
    ("threshold_target", "only"): with_nuisance(0.3, 0.3, **above(0.5)),
    ("rare_count", "only"): model(
        lambda v: Plain(stats.poisson, 0.003 * v["a"]), a=Plain(stats.gamma, 0.5, 0, 2)
    ),
    ("next_trial", "only"): model(
        lambda v: Plain(stats.binom, 20, v["a"]),
        a=Plain(stats.beta, 2, 3),
        future=lambda v: Plain(stats.binom, 5, v["a"]),
    ),
}

AWKWARD = {
    "absolute": (with_nuisance(1, 1, **FOLDED), 0.04521),
    "rare threshold": (model(lambda v: normal(v["a"], 0.1), **above(3.801)), 0.00071),
    "after data": (model(lambda v: normal(v["a"]), rows=FOUR_FIVES, **above(4)), 0.05611),
    "truncated count": (
        model(
            lambda v: Truncated(Plain(stats.binom, 5, v["a"]), 1, np.inf), a=Plain(stats.beta, 2, 2)
        ),
        0.34824,
    ),
}

ANSWERS = CLOSED_FORMS | AWKWARD
ANSWERS |= {name: (m, KNOWN[name][1][design]) for (name, design), m in STORED.items()}


@pytest.mark.parametrize("name", ANSWERS)
def test_the_oracle_is_right_and_knows_its_error(name):
    meaning, answer = ANSWERS[name]
    truth = solve(meaning)
    assert truth.error < tolerance(answer) / 8
    assert abs(truth.eig - answer) < truth.error + tolerance(answer) / 20


@pytest.mark.parametrize(
    ("law", "roles"),
    [
        (lambda x: normal(x, np.exp(x / 2)), {"location", "scale"}),
        (lambda x: Plain(stats.lognorm, np.exp(x / 2), 0, 2), {"scale"}),
        (lambda x: Plain(stats.halfnorm, 0, np.exp(x)), {"scale"}),
        (lambda x: Plain(stats.laplace, 1, np.exp(x)), {"scale"}),
        (lambda x: Plain(stats.gamma, 0.5, 0, np.exp(x)), {"scale"}),
        (lambda x: Plain(stats.poisson, np.exp(x / 2)), {"scale"}),
        (lambda x: Plain(stats.binom, 3, special.expit(x)), {"chance"}),
        (lambda x: Plain(stats.nbinom, 2, special.expit(1 + x / 2)), {"scale"}),
    ],
)
def test_sufficient_statistics_teach_what_the_readings_do(law, roles):
    apart = solve(model(*[lambda v: law(v["a"])] * 2))
    summed = solve(replace(model(), parts=lambda v: summary(law(v["a"]), 2, roles)))
    assert summed.eig == pytest.approx(apart.eig, abs=tolerance(apart.eig) / 5)
