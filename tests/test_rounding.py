"""Models at the ends of floating point are answered rightly, or refused by name."""

import math

import numpy as np
import pytest
from scipy import special, stats
from support import assert_holds, line

import boed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def model(prior, reading, **sections):
    return line(parameters={"a": prior}, observations={"y": reading}, **sections)


@pytest.mark.parametrize(
    "reading",
    [
        "poisson(1e15 + 3 * sqrt(1e15) * a)",
        "binomial(4e16, 0.5 + 3 * 0.25e-8 * a)",
        "negative_binomial(mean=1e14 + 3e7 * a, dispersion=1e22)",
        "gamma(1e16, rate=1 + 3e-8 * a)",
        "beta(2e14 * (1 + 3e-7 * a), 2e14)",
    ],
)
def test_huge_counts_and_shapes_are_as_good_as_normal(reading):
    assert_holds(boed.estimate(model("normal(0, 1)", reading), {"x": 1}), math.log(10) / 2)


@pytest.mark.parametrize(
    "reading",
    [
        "beta(1, a)",
        "beta(a, 1)",
        "dirichlet([1, a])",
        "truncated(beta(a, 1), low=0)",
        {"distribution": "beta(1, a)", "repeats": "1"},
    ],
)
def test_a_reading_too_near_its_bound_to_be_held(reading):
    """Minus its log distance from the bound is exponential with rate `a`, which is conjugate."""
    truth = 1 / 2 - math.log(2) + special.digamma(2)
    assert_holds(boed.estimate(model("gamma(2, rate=1000)", reading), {"x": 1}), truth)


@pytest.mark.parametrize(
    ("prior", "reading", "key"),
    [
        ("gamma(0.001, rate=0.001)", "normal(0, 1 / sqrt(a))", "parameters.a"),
        ("gamma(0.002, rate=1)", "normal(log(a), 20)", "parameters.a"),
        ("beta(0.05, 0.05)", "normal(logit(a), 1)", "parameters.a"),
        ("dirichlet([0.001, 0.001, 0.001])", "normal(log(a), 1)", "parameters.a"),
        ("normal(1e17, 1)", "normal(a - 1e17, 1)", "parameters.a"),
        ("normal(0, 1)", "normal(1e17 + a, 1)", "observations.y"),
        ("normal(0, 1)", "poisson(1e34 + 1e17 * a)", "observations.y"),
    ],
)
def test_rounding_that_changes_the_likelihood_is_refused(prior, reading, key):
    with pytest.raises(boed.InputError, match=f"{key}: rounding to double precision"):
        boed.estimate(model(prior, reading), {"x": 1})


@pytest.mark.parametrize(
    ("prior", "reading", "chances"),
    [
        ("beta(0.001, 0.002)", "bernoulli(a)", [0.001, 0.002]),
        ("dirichlet([0.001, 0.003, 0.002])", "categorical(a)", [0.001, 0.003, 0.002]),
    ],
)
def test_rounding_that_changes_nothing_is_no_fault(prior, reading, chances):
    alpha = np.array(chances)
    mean = alpha / alpha.sum()
    noise = special.digamma(alpha.sum() + 1) - mean @ special.digamma(alpha + 1)
    assert_holds(boed.estimate(model(prior, reading), {"x": 1}), stats.entropy(mean) - noise)


def test_readings_at_both_limits_of_censoring_are_no_fault():
    problem = model("normal(0, 1)", "censored(normal([a, -a], 1), low=-0.5, high=0.5)")
    assert boed.estimate(problem, {"x": 1}).converged


@pytest.mark.parametrize(("reading", "value"), [("beta(a, 2)", 1), ("gamma(a, rate=1)", 0)])
def test_data_on_a_bound_are_not_scored_as_if_inside_it(reading, value):
    problem = boed.observe(model("lognormal(0, 1)", reading), {"x": 1}, {"y": value})
    with pytest.raises(boed.InputError, match="cannot give this reading"):
        boed.estimate(problem, {"x": 1})


def test_an_exponential_reading_may_be_zero():
    problem = model("gamma(1, rate=1)", "exponential(rate=a)")
    estimate = boed.estimate(boed.observe(problem, {"x": 1}, {"y": 0}), {"x": 1})
    assert_holds(estimate, 1 / 2 - math.log(2) + special.digamma(2))


class Window:
    """Its log_prob is NaN, not -inf, for an outcome that a draw could not have given."""

    def simulate(self, params, design, rng):
        return params["a"] + rng.gamma(2, size=len(params["a"]))

    def log_prob(self, y, params, design):
        return np.log(y - params["a"]) - (y - params["a"])


def test_a_nan_from_a_plug_in_at_an_inner_draw_is_an_error():
    problem = line(parameters={"a": "normal(0, 1)"}, observations={}, likelihood=Window)
    with pytest.raises(boed.InputError, match=r"log_prob gives nan .* return -inf"):
        boed.estimate(problem, {"x": 1}, workers=1)
