import math

import numpy as np
import pytest
from support import bundled, line, miss

import boed


def test_close_designs_are_told_apart_by_pairing():
    result = boed.rank(bundled("ab_test"), {"six": {"n": 6}, "five": {"n": 5}})
    assert [(own.name, own.tied_with_best) for own in result] == [("five", True), ("six", False)]
    low, high = result[1].difference.interval
    assert high < 0
    assert low - 0.003 < 4.5267 - 4.5402 < high + 0.003


def test_fifty_equal_designs_are_tied_and_the_winner_is_not_flattered():
    problem = line(
        parameters={"w": {"prior": "normal(0, 1)", "size": 2}},
        observations={"y": "normal(w[0] * cos(x) + w[1] * sin(x), 1)"},
    )
    results = [
        boed.rank(problem, [{"x": x} for x in np.linspace(0, 4, 50)], seed=seed, tolerance=0.02)
        for seed in range(3)
    ]
    assert sum(all(own.tied_with_best for own in result) for result in results) >= 2
    assert sum(miss(result.best, math.log(2) / 2) == 0 for result in results) >= 2


def test_infeasible_designs_come_last_with_what_they_break():
    problem = line(
        observations={"y": "normal(slope * sqrt(x), 1)"}, goal={"constraints": ["x <= 3"]}
    )
    result = boed.rank(
        problem, {"undefined": {"x": -1}, "beyond": {"x": 5}, "over": {"x": 3.5}, "fine": {"x": 1}}
    )
    assert [(own.name, own.breaks) for own in result] == [
        ("fine", []),
        ("beyond", ["x must be at most 4", "x <= 3"]),
        ("over", ["x <= 3"]),
        ("undefined", ["x must be at least 0"]),
    ]
    assert [own.tied_with_best for own in result] == [True, False, False, False]
    assert result[-1].eig is None


def test_cost_changes_the_score_and_not_the_eig():
    result = boed.rank(line(goal={"cost": "10 * x", "nats_per_cost": 0.05}), [{"x": 4}, {"x": 1}])
    assert [own.cost for own in result] == [10, 40]
    assert result[1].eig > result[0].eig
    assert result[0].score == pytest.approx(math.log(2) / 2 - 0.5, abs=0.02)


def test_the_default_tolerance_follows_the_best_eig():
    tolerances = [boed.rank(line(), [{"x": x}]).tolerance for x in (0.03, 1, 4)]
    assert tolerances == pytest.approx([1e-4, 0.01 * math.log(2), 0.02], rel=0.03)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"tolerance": -1}, "tolerance"),
        ({"tolerence": 1}, "did you mean"),
        ({"estimator": "pol"}, "'pool'"),
    ],
)
def test_a_bad_option_is_refused(option, message):
    with pytest.raises(boed.InputError, match=message):
        boed.estimate(line(), {"x": 1}, **option)
