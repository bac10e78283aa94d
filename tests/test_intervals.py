"""Default intervals against true values. `benchmarks/coverage.py` does the same over many seeds."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import KNOWN, assert_holds, bundled, experiment, known, line, miss
from synthetic import replicates_of

import boed
from boed.estimators import POOL
from boed.estimators.base import Size
from boed.precision.forecast import Allowance
from boed.precision.interval import MISS_RATE, Summary, paired_difference
from boed.precision.pursuit import Pursuit
from boed.precision.requests import Request, top_up

COSTLY = {
    "funnel",
    "funnel_spread",
    "many_kinks",
    "many_outliers",
    "symmetric_modes",
    "thirty_factors",
    "tilted_censoring",
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_default_interval_holds_the_truth(name):
    problem, answers = known(name)
    for estimate in boed.rank(problem, tolerance=0.05 if name in COSTLY else None):
        assert_holds(estimate, answers[estimate.name])


def test_coverage_over_seeds():
    misses = []
    for name in (
        "censored",
        "correlated",
        "earlier_readings",
        "rare_event",
        "heavy_tails",
        "sharp_reading",
    ):
        problem, answers = known(name)
        for seed in range(12):
            misses += [miss(own, answers[own.name]) > 1e-5 for own in boed.rank(problem, seed=seed)]
    assert np.mean(misses) <= 0.07


LOW_NOISE = {
    "parameters": {
        "ka": "lognormal(0, sqrt(0.05))",
        "ke": "lognormal(log(0.1), sqrt(0.05))",
        "V": "lognormal(log(20), sqrt(0.05))",
    },
    "design": {"t": {"low": 0, "high": 24, "size": 15}},
    "observations": {"y": "normal(400 / V * ka / (ka - ke) * (exp(-ke * t) - exp(-ka * t)), 0.1)"},
}


@pytest.mark.parametrize(
    ("name", "design", "truth", "rounding"),
    [
        ("pharmacokinetics", "hourly", 3.773, 1e-3),
        ("pharmacokinetics", "overstall_woods", 4.488, 1e-3),
        ("nonlinear", {"d": 0.2}, 3.2420, 1e-4),
        ("nonlinear", {"d": 1}, 3.3773, 1e-4),
        ("delay_discounting", {"A": 70}, 0.3801, 1e-4),
        ("delay_discounting", {"A": 64}, 0.4392, 1e-4),
        ("ab_test", {"n": 5}, 4.5402, 1e-4),
        ("ab_test", {"n": 0}, math.log(1 + 10 / 0.55**2) / 2, 0),
        ("death_process", {"x1": 0.544, "x2": 2.134}, 0.98327, 1e-5),
        (None, {"t": 0.3 + 1.6 * np.arange(15)}, 10.208, 1e-3),
        (None, {"t": 0.94 * 1.25 ** np.arange(15)}, 10.736, 1e-3),
    ],
)
def test_published_problems(name, design, truth, rounding):
    estimate = boed.estimate(bundled(name) if name else boed.define(**LOW_NOISE), design)
    assert_holds(estimate, truth, rounding)
    assert np.ptp(estimate.interval) <= 0.04


def test_a_spent_budget_is_reported_with_its_remedy():
    estimate = boed.estimate(bundled("pharmacokinetics"), "hourly", tolerance=1e-3, effort=0.003)
    assert not estimate.converged
    assert "--effort" in estimate.warnings[0]
    assert miss(estimate, 3.773) < 0.01


def test_a_design_that_teaches_nothing_has_no_information():
    estimate = boed.estimate(line(), {"x": 0})
    assert estimate.converged
    assert estimate.interval[0] == 0
    assert estimate.interval[1] < 2e-4


def test_a_sample_with_no_rare_event_does_not_claim_that_there_is_none():
    problem = line(observations={"y": "normal(50 * (sin(1000 * slope) > 0.99999), 1)"})
    chance = math.acos(0.99999) / math.pi
    truth = -chance * math.log(chance) - (1 - chance) * math.log1p(-chance)
    for seed in range(4):
        estimate = boed.estimate(problem, {"x": 1}, seed=seed, tolerance=0.02, effort=0.05)
        assert estimate.interval[1] < 0.1
        assert miss(estimate, truth) < np.ptp(estimate.interval) / 4


def test_replicates_that_all_miss_a_rare_event_leave_room_for_it():
    """An event of chance 1/3000 is absent from 1,024 draws seven times in ten."""
    silent = Summary(POOL, Size(64, 64), replicates_of(np.zeros(16), draws=64))
    assert silent.interval()[1] > stats.bernoulli(1 / 3000).entropy()


def topped_up(own, first, more, tolerance):
    """The answer from these first replicates and, after a near miss, `more(count)`."""
    pursuit, stream = Pursuit(own, "pool"), ("final", 0)
    pursuit.record(Request(POOL, Size(256, 256), 16, stream, 0), [*replicates_of(first)])
    final = pursuit.final
    if request := top_up(own, final, stream, final.half_width(), tolerance, Allowance(1e15, 1e15)):
        pursuit.record(request, [*replicates_of(more(request.replicates))])
    return pursuit.final


def test_a_top_up_keeps_the_first_stage_spread_and_degrees_of_freedom():
    own, first = experiment(line(), {"x": 1}), 5 + np.resize([-0.1, 0.1], 16)
    calm = topped_up(own, first, lambda count: np.full(count, 5.0), 0.05)
    count = len(calm.replicates)
    margin = stats.t.isf(MISS_RATE / 2, 15) * first.std(ddof=1) / math.sqrt(count)
    assert count > 16
    assert calm.half_width() == pytest.approx(margin)
    fixed = Summary(POOL, calm.size, replicates_of(np.full(count, 4.0)))
    assert paired_difference(calm, fixed, MISS_RATE, 0.05) == pytest.approx(
        (1 - margin, 1 + margin)
    )


def test_two_stage_intervals_cover():
    own, generator = experiment(line(), {"x": 1}), np.random.default_rng(0)

    def draw(count):
        return generator.normal(5, 0.1, count)

    runs = [topped_up(own, draw(16), draw, 0.052) for _ in range(3000)]
    assert np.mean([len(run.replicates) > 16 for run in runs]) > 0.6
    misses = sum(not run.interval()[0] < 5 < run.interval()[1] for run in runs)
    assert 0 < misses <= stats.binom.isf(1e-3, len(runs), MISS_RATE)


def decay(unit=1, **changes):
    sections = {
        "parameters": {"size": f"lognormal(log({unit}), 0.5)", "rate": "gamma(4, rate=4)"},
        "design": {"t": {"low": 0, "high": 5, "size": 3}},
        "observations": {"y": f"normal(size * exp(-rate * t), 0.2 * {unit})"},
    }
    return boed.define(**(sections | changes))


def near(first, second):
    return abs(first.eig - second.eig) <= np.ptp(first.interval) + np.ptp(second.interval)


TIMES = st.lists(st.floats(0, 5), min_size=2, max_size=4)
FEW = settings(max_examples=5)


@FEW
@given(TIMES, st.sampled_from([1e-9, 1e7]))
def test_the_eig_ignores_units_and_the_order_of_readings(times, unit):
    assert near(
        boed.estimate(decay(), {"t": times}, tolerance=0.01),
        boed.estimate(decay(unit), {"t": times[::-1]}, tolerance=0.01),
    )


@FEW
@given(TIMES)
def test_another_reading_never_lowers_the_eig(times):
    fewer, more = (boed.estimate(decay(), {"t": own}, tolerance=0.01) for own in (times[1:], times))
    assert more.eig >= fewer.eig or near(more, fewer)


@FEW
@given(TIMES, st.sampled_from(["size", "rate", "size / rate"]))
def test_a_target_never_gains_more_than_everything(times, target):
    part, whole = (
        boed.estimate(decay(goal=goal), {"t": times}, tolerance=0.02)
        for goal in ({"targets": [target]}, {})
    )
    assert part.eig <= whole.eig or near(part, whole)


@pytest.mark.parametrize(
    "reading",
    [
        "normal(p, p)",
        "lognormal(p, p)",
        "poisson(p)",
        "gamma(2, rate=p)",
        "categorical([p / 2, p / 2, 1 - p])",
        "uniform(0, p)",
        "negative_binomial(mean=p, dispersion=2)",
        "laplace(p, 0.3)",
        "censored(normal(p, 0.3), low=0.5)",
    ],
)
def test_repeats_are_worth_their_separate_readings(reading):
    prior = {"p": "beta(3, 3)"}
    repeated = line(
        parameters=prior, observations={"y": {"distribution": reading, "repeats": "[x, 0, 1]"}}
    )
    separate = line(parameters=prior, observations=dict.fromkeys("abcd", reading))
    assert near(*(boed.estimate(own, {"x": 3}, tolerance=0.006) for own in (repeated, separate)))
