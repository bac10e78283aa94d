"""Derived targets: what is read from their formulas, and their EIG against quadrature."""

import math

import numpy as np
import pytest
from scipy import stats
from support import assert_holds, experiment, gaussian_eig, line

import boed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

THREE = {"a": "normal(0, 10)", "b": "normal(0, 1e-7)", "c": "normal(0, 1)"}


def resolved(targets, parameters=THREE, **sections):
    total = " + ".join(f"sum({name})" for name in parameters)
    problem = line(
        parameters={**parameters, "nuisance": "normal(0, 1)"},
        observations={"y": f"normal({total} + nuisance, 1)"},
        goal={"targets": targets},
        **sections,
    )
    found = experiment(problem, {"x": 1})
    names = [n for n in parameters if found.model.blocks[n].rows.start in found.targets.held]
    return found.targets, "".join(names)


@pytest.mark.parametrize(
    ("targets", "held"),
    [
        (["sigmoid(a)"], "a"),
        (["1 / (1 + exp(-3 * a + 2))"], "a"),
        (["exp(a) / (1 + exp(a))"], "a"),
        (["normal_cdf(a)^3", "tanh(c)"], "ac"),
        (["2^(100 * a)"], "a"),
        (["1e17 + b"], "b"),
        (["a + b", "a - b"], "ab"),
        (["a + 1e-20 * b", "erf(a)"], "ab"),
        (["exp(a) + b", "exp(a) - b"], "ab"),
        (["a * b", "a"], "ab"),
        (["exp(c) * exp(b)", "exp(c) * exp(-b)"], "bc"),
        (["[[1, 2, 0], [0, 1, 1], [1, 3, 1], [5, 0, 1]] @ [a, b, c]"], "abc"),
        (["cumsum([a, c])"], "ac"),
        (["a + c - a"], "c"),
        (["a * c / c"], "a"),
        (["c + exp(c)"], "c"),
        (["a + c", "2 * a + 2 * c"], ""),
        (["a * (c > 0)", "c > 0"], ""),
        (["a^2"], ""),
    ],
)
def test_targets_that_say_what_parameters_do_hold_those_parameters(targets, held):
    assert resolved(targets)[1] == held


@pytest.mark.parametrize(
    ("target", "solved_by_case"),
    [
        ("c > 9", []),
        ("(c > 9) + (a > 0)", []),
        ("maximum(c, 9)", [0, 1]),
        ("c * (c < -9)", [0, 1]),
        ("abs(c)", [1, 1]),
        ("minimum(maximum(c, -9), 9)", [0, 0, 1]),
        ("maximum(a, c)", [1, 1]),
        ("maximum(a, c) - a", [0, 1]),
        ("a + (c > 9)", [1]),
    ],
)
def test_kinks_and_atoms_are_read_even_where_no_draw_falls(target, solved_by_case):
    assert sorted(len(case.solved) for case in resolved([target])[0].cases) == solved_by_case


def test_a_fold_inside_a_bounded_prior_takes_one_chart_a_side():
    targets, _ = resolved(["(a - 0.15)^2"], {"a": "beta(1.1, 4.5)"})
    assert [len(case.charts) for case in targets.cases] == [1, 1]


def test_a_positive_parameter_has_no_kink():
    assert resolved(["abs(a)", "b^2"], {"a": "gamma(2, rate=1)", "b": "uniform(0, 1)"})[1] == "ab"


def by_quadrature(target, mean, sd, noise):
    """Of a normal `a` read with noise. The grid is symmetric, so mirrored values are equal."""
    a = (np.arange(-1200, 1200) + 0.5) / 100
    mass = stats.norm.pdf(a, mean, sd)
    y = np.linspace(mean - 8 * (sd + noise), mean + 8 * (sd + noise), 800)
    joint = (mass / mass.sum())[:, None] * stats.norm.pdf(y, a[:, None], noise) * (y[1] - y[0])
    group = np.unique(target(a), return_inverse=True)[1]
    merged = np.zeros((group.max() + 1, len(y)))
    np.add.at(merged, group, joint)
    entropies = (stats.entropy(p.ravel()) for p in (merged.sum(0), merged.sum(1), merged))
    return float(np.dot([1, 1, -1], list(entropies)))


OF_ONE = {
    "abs(a)": np.abs,
    "a * a": np.abs,
    "a > 4": lambda a: a > 4,
    "maximum(a, 4)": lambda a: np.maximum(a, 4),
    "where(a < 4, 0, log(a))": lambda a: np.maximum(a, 4),
    "(a - 4)^2": lambda a: np.abs(a - 4).round(6),
    "minimum(abs(a), 1)": lambda a: np.minimum(np.abs(a), 1),
}


@pytest.mark.parametrize("data", [False, True])
@pytest.mark.parametrize("target", OF_ONE)
def test_a_target_of_one_parameter_before_and_after_data_that_move_it(target, data):
    problem = line(
        parameters={"a": "normal(0, 1)"},
        observations={"y": "normal(a * x, 1)"},
        goal={"targets": [target]},
    )
    for _ in range(4 * data):
        problem = boed.observe(problem, {"x": 1}, {"y": 5})
    truth = by_quadrature(OF_ONE[target], *((4, 0.2**0.5) if data else (0, 1)), 1)
    assert_holds(boed.estimate(problem, {"x": 1}, tolerance=max(truth / 25, 6e-3)), truth, 1e-4)


@pytest.mark.parametrize("estimator", ["pool", "adaptive", "nmc"])
@pytest.mark.parametrize("seed", range(3))
def test_every_estimator_takes_a_target_with_two_roots(estimator, seed):
    problem = line(
        parameters={"a": "normal(0, 1)", "b": "normal(0, 1)"},
        observations={"y": "normal(a * x + b, 1)"},
        goal={"targets": ["abs(a)"]},
    )
    estimate = boed.estimate(problem, {"x": 2}, estimator=estimator, seed=seed, tolerance=0.03)
    assert_holds(estimate, by_quadrature(np.abs, 0, 1, math.sqrt(2) / 2))


def test_a_sum_under_a_saturating_map():
    problem = line(
        parameters={"a": "normal(0, 30)", "b": "normal(0, 40)"},
        observations={"y": "normal(a * x, 10)"},
        goal={"targets": ["sigmoid(a + b)"]},
    )
    truth = gaussian_eig(18 / math.hypot(24, 10))
    assert_holds(boed.estimate(problem, {"x": 1}, tolerance=0.01), truth)


@pytest.mark.parametrize(
    ("target", "meant"),
    [
        ("k / 10 > 0.3", lambda k, j: k > 3),
        ("(3 * k + 7 * j) / 10", lambda k, j: 3 * k + 7 * j),
        ("0.1 * k + 0.3 * j", lambda k, j: k + 3 * j),
    ],
)
def test_ties_between_discrete_values_survive_simplifying(target, meant):
    problem = line(
        parameters=dict.fromkeys("kj", "binomial(9, 0.4)"),
        observations={"y": "normal(k + 10 * j, 0.01)"},
        goal={"targets": [target]},
    )
    k, j = np.indices((10, 10)).reshape(2, -1)
    chances = np.bincount(meant(k, j), stats.binom.pmf(k, 9, 0.4) * stats.binom.pmf(j, 9, 0.4))
    assert_holds(boed.estimate(problem, {"x": 1}), stats.entropy(chances))


def test_many_kinks_leave_their_flat_part():
    targets, _ = resolved(["sum(maximum(a, 0))"], {"a": {"prior": "normal(0, 1)", "size": 6}})
    assert sorted(len(case.solved) for case in targets.cases) == [0, 1]


def test_a_function_with_no_formula_is_probed():
    functions = {"hinge": lambda a: max(a, 0.0), "band": lambda a: math.floor(a)}
    hinge, band = (resolved([f"{name}(c)"], functions=functions)[0] for name in functions)
    assert sorted(len(case.solved) for case in hinge.cases) == [0, 1]
    assert (len(band.discrete), band.cases) == (1, ())


@pytest.mark.parametrize(
    ("target", "words"), [("log(c)", "NaN"), ("sigmoid(9 * a) + sigmoid(1e10 * b)", "solved")]
)
def test_a_target_that_cannot_be_held_is_refused(target, words):
    with pytest.raises(boed.InputError, match=f"goal.targets.*{words}"):
        resolved([target])
