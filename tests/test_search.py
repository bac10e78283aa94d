import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_holds, bundled, experiment, gaussian_eig, line

import boed
from boed.estimators.base import Size
from boed.optimisation.gradient import Probe, changes
from boed.optimisation.space import Space
from boed.sampling import Seed

TWO = {"w": {"prior": "normal(0, 1)", "size": 2}}


def spaced(design, *constraints):
    return line(
        design=design,
        observations={"y": "normal(slope, 1)"},
        goal={"constraints": list(constraints)},
    )


SPACES = [
    spaced({"t": {"low": 0, "high": 3.5, "size": 15, "min_gap": 0.25}}),
    spaced({"t": {"low": 1e-3, "high": 50, "log": True, "size": [2, 4], "min_gap": 2}}),
    spaced({"t": {"low": -3, "high": 0.02, "step": 0.05, "size": 5, "min_gap": 0.12}}),
    spaced({"n": {"low": [0, 2, 5], "high": [4, 90, 7], "integer": True, "size": 3, "total": 20}}),
    spaced({"n": {"low": 0, "high": 20, "integer": True, "size": 4, "total": 22, "min_gap": 2}}),
    spaced({"share": {"low": 0, "high": 1, "size": [2, 3], "total": 1}}),
    spaced(
        {"s": {"choices": list("abcdef"), "size": 4, "distinct": True}, "k": {"choices": [0.5, 7]}}
    ),
    spaced({"x": {"low": -1, "high": 1, "size": 3}}, "sum(x^2) == 1", "x[0] >= x[1] + 0.5"),
    spaced(
        {"n": {"low": 1, "high": 500, "integer": True, "size": 2}}, "3 * n[0] + 7 * n[1] == 1000"
    ),
    spaced(
        {"n": {"low": 1, "high": 9, "integer": True}, "dose": {"low": 5, "high": 60}},
        "n * dose == 100",
    ),
]


@given(st.sampled_from(SPACES), st.integers(0, 10**6))
def test_coded_designs_are_feasible(problem, seed):
    space = Space(problem)
    with problem.working():
        points = space.some_feasible(
            np.random.default_rng(seed).uniform(-0.1, 1.1, (3, space.size)), 3
        )
        assert points
        for point in points:
            assert (
                problem.breaks(problem.read_design(problem.plain(space.design(space.tidy(point)))))
                == []
            )


@pytest.mark.parametrize(
    "problem",
    [
        spaced({"t": {"low": 0, "high": 1, "size": 6, "min_gap": 0.25}}),
        spaced({"n": {"low": 0, "high": 5, "integer": True, "size": 3, "total": 16}}),
        spaced({"x": {"low": 0, "high": 1, "size": 30}}, "sum(x) >= 10", "mean(x) < 0.3"),
        spaced({"n": {"low": 0, "high": 10**6, "integer": True, "size": 2}}, "2 * sum(n) == 7"),
    ],
)
def test_an_empty_feasible_set_is_a_clear_error(problem):
    with pytest.raises(boed.InputError, match="no feasible design"):
        boed.search(problem)


def test_gaps_hold_readings_apart():
    problem = line(
        design={"t": {"low": 0, "high": 5, "size": 3, "min_gap": 0.5}},
        observations={"y": "normal(slope * exp(-t), 0.1)"},
    )
    result = boed.search(problem)
    assert result.best.design["t"] == pytest.approx([0, 0.5, 1], abs=0.01)
    assert_holds(result.best, 2.5097, 2e-3)
    assert result.search.on_bounds == ["t[0] is at its lower bound"]
    assert result.search.binding == ["t must ascend at least 0.5 apart"]


def test_a_cost_limits_the_readings():
    problem = line(
        design={"n": {"low": 0, "high": 30, "integer": True}},
        observations={"y": {"distribution": "normal(slope, 1)", "repeats": "n"}},
        goal={"cost": "n", "nats_per_cost": 0.12},
    )
    assert boed.search(problem).best.design == {"n": 3}


def test_a_total_is_split_evenly():
    problem = line(
        parameters=TWO,
        design={"n": {"low": 0, "high": 10, "integer": True, "size": 2, "total": 10}},
        observations={"y": {"distribution": "normal(w, 1)", "repeats": "n"}},
    )
    best = boed.search(problem).best
    assert best.design == {"n": [5, 5]}
    assert_holds(best, 1.7918, 1e-4)


def test_an_equality_and_a_choice_together():
    problem = line(
        parameters=TWO,
        design={"x": {"low": 0, "high": 4, "size": 2}, "assay": {"choices": ["elisa", "lcms"]}},
        observations={"y": "normal(w * sqrt(x) * [1, 2], where(assay == 'lcms', 1, 2))"},
        goal={"constraints": ["sum(x) == 2"]},
    )
    best = boed.search(problem).best
    assert best.design["assay"] == "lcms"
    assert best.design["x"] == pytest.approx([0.625, 1.375], abs=0.08)
    assert best.feasible


def test_the_search_climbs_past_what_a_pool_can_measure():
    problem = line(
        parameters={"w": {"prior": "normal(0, 1)", "size": 4}},
        design={"x": {"low": -1, "high": 1, "size": [4, 4]}},
        observations={"y": "normal(x @ w, 0.01)"},
    )
    best = boed.search(problem, effort=0.3, tolerance=0.05).best
    assert gaussian_eig(100 * np.array(best.design["x"])) > gaussian_eig(200 * np.eye(4)) - 0.05


@pytest.mark.parametrize(
    ("name", "design"),
    [("nonlinear", {"d": 1}), ("delay_discounting", {"A": 64}), ("ab_test", {"n": 5})],
)
def test_published_optima(name, design):
    best = boed.search(bundled(name)).best
    assert (best.origin, best.design) == ("search", design)


@pytest.mark.parametrize(
    ("name", "least", "tolerance"),
    [("death_process", 0.9830, 1e-4), ("pharmacokinetics", 4.51, 0.005)],
)
def test_published_designs_are_matched_or_beaten(name, least, tolerance):
    problem = bundled(name)
    assert (
        boed.estimate(problem, boed.search(problem).best.design, seed=99, tolerance=tolerance).eig
        >= least
    )


@pytest.mark.parametrize("method", ["auto", "bayes", "exchange", "grid", "random"])
def test_each_method_works_within_a_cap(method):
    problem = line(observations={"y": "normal(slope * exp(-(x - 2.6)^2), 0.3)"})
    result = boed.search(problem, search=method, evaluations=60)
    assert result.search.evaluations <= 60
    assert result.best.design["x"] == pytest.approx(2.6, abs=0.3)
    assert method == "auto" or {stage.name for stage in result.search.stages} <= {
        "start",
        method,
        "polish",
        "final race",
    }


@pytest.mark.parametrize(
    ("reading", "goal"),
    [
        ("normal(w[0] * x + w[1], 1)", []),
        ("normal(w[0] * x + w[1], 1)", ["w[0]"]),
        ("bernoulli(sigmoid(w[0] * x + w[1]))", []),
    ],
)
def test_the_design_gradient_matches_a_difference(reading, goal):
    problem = line(parameters=TWO, observations={"y": reading}, goal={"targets": goal})
    own, size = experiment(problem, {"x": 1}), Size(2048, 2048)
    probes = (
        Probe(own, [problem.read_design({"x": 1 + 1e-6})], True, size, Seed(k)) for k in range(16)
    )
    slope = np.mean([changes(probe)[0].sum() for probe in probes]) / 1e-6
    low, high = (boed.estimate(problem, {"x": x}, tolerance=2e-3).eig for x in (0.85, 1.15))
    assert slope == pytest.approx((high - low) / 0.3, rel=0.1)


def test_a_design_is_really_chosen_when_the_clock_has_run_out():
    peak = {"y": "normal(slope * exp(-10 * (x - 2.7)^2), 0.3)"}
    grid = line(design={"x": {"low": 0, "high": 4, "step": 0.1}}, observations=peak)
    for seed in range(3):
        assert boed.choose(grid, max_seconds=1e-6, seed=seed) == {"x": 2.7}
        chosen = boed.choose(line(observations=peak), max_seconds=1e-6, seed=seed)
        assert chosen["x"] == pytest.approx(2.7, abs=0.1)


@pytest.mark.parametrize("function", [boed.choose, boed.search])
def test_a_search_that_can_compare_nothing_is_an_error(function):
    with pytest.raises(boed.InputError, match=r"evaluations: .* compare even two"):
        function(line(), evaluations=1)


@pytest.mark.parametrize(
    "limit", [{"max_seconds": 1e-6}, {"evaluations": 12}, {"max_model_runs": 50_000}, {}]
)
def test_a_search_says_what_cut_it_short(limit):
    result = boed.search(line(), **{"evaluations": 10**6} | limit)
    assert result.search.cut_short == next(iter(limit), None)
    assert ("The search was cut short" in result._repr_html_()) == bool(limit)


def test_a_search_that_is_stopped_at_once_offers_no_find(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("boed.optimisation.state.Search.calibrate", interrupt)
    with pytest.raises(boed.Interrupted) as stop:
        boed.search(line(candidates={"own": {"x": 1}}))
    assert [own.name for own in stop.value.result] == ["own"]
    assert stop.value.result.search.cut_short == "interrupt"
