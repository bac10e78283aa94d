"""General nests, the convergence study and the comparison of estimators."""

import tracemalloc

import numpy as np
import pytest
from support import bundled

import boed
from boed.nested import Level, allocate, examples, expectation


@pytest.mark.parametrize(
    ("levels", "truth", "sizes"),
    [
        (examples.ANALYTIC, -1.1638436, (40_000, 64)),
        (examples.TWICE_NESTED, -3 / 32, (20_000, 16, 16)),
    ],
)
def test_the_estimated_bias_accounts_for_the_error(levels, truth, sizes):
    found = expectation(levels, sizes=sizes)
    assert abs(found.value - truth) > 5 * found.se
    assert found.value - found.bias == pytest.approx(
        truth, abs=4 * found.se + 0.15 * abs(found.bias)
    )


def test_a_linear_nest_collapses_and_inner_draws_may_depend_on_outer():
    levels = [
        Level(lambda rng, n: rng.random(n), lambda y, mean: y * mean, linear=True),
        Level(lambda rng, n, y: rng.normal(y), lambda y, z: z**2),
    ]
    found = expectation(levels, 1e5)
    assert (found.sizes, found.bias) == ((100_000, 1), 0)
    assert found.value == pytest.approx(3 / 4, abs=4 * found.se)


def test_random_truncation_removes_the_bias_and_multilevel_shrinks_it():
    for method in ("randomised", "multilevel"):
        runs = [expectation(examples.ANALYTIC, 5e5, method=method, seed=seed) for seed in range(30)]
        values = np.array([run.value for run in runs])
        assert values.mean() + 1.1638436 == pytest.approx(
            np.mean([run.bias for run in runs]), abs=3.5 * values.std() / 30**0.5
        )
        assert np.mean([run.se for run in runs]) == pytest.approx(values.std(), rel=0.5)


def test_allocation_rules():
    assert allocate(1e6, [False]) == (10_000, 100)
    assert allocate(1e6, [False, False], "equal") == (100, 100, 100)


def test_memory_is_bounded_whichever_level_is_large():
    tracemalloc.start()
    for sizes in ((2, 2_000_000), (2_000_000, 2)):
        expectation(examples.ANALYTIC, sizes=sizes)
    assert tracemalloc.get_traced_memory()[1] < 1e7
    tracemalloc.stop()


def test_the_study_finds_the_papers_rates(tmp_path):
    result = boed.study(effort=0.25)
    slopes = {series.name: series.slope for series in result.series}
    expected = {
        "fixed M": 0,
        "M proportional to N": -1 / 2,
        "N proportional to M^2": -2 / 3,
        "linear collapse": -1,
    }
    assert {name: slopes[name] for name in expected} == pytest.approx(expected, abs=0.12)
    assert slopes["delay discounting, enumerated"] < slopes["delay discounting, nested"]
    assert boed.load_result(result.save(tmp_path) / "result.json").exact == pytest.approx(
        -1.1638436
    )


def test_a_comparison_measures_every_estimator_that_applies(tmp_path):
    result = boed.compare(bundled("pharmacokinetics"), effort=0.3)
    found = {entry.name: entry for entry in result.estimators}
    assert result.reference.eig == pytest.approx(3.773, abs=0.004)
    assert found["nmc"].bias > 0 > found["pce"].bias
    assert found["mlmc"].rmse < found["nmc"].rmse > 20 * found["adaptive"].rmse
    assert "continuous" in next(
        entry.reason for entry in result.skipped if entry.name == "enumerate"
    )
    assert "The estimators" in (result.save(tmp_path) / "report.html").read_text("utf-8")
