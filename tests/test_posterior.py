"""The posterior given data, where it has many modes or lies along ridges."""

import numpy as np
import pytest
from scipy import stats
from support import assert_holds, experiment, line

import boed
from boed.evidence.refitting import effective_size
from boed.sampling import Seed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SD = 0.02


def aliased(top, settings, truth):
    problem = line(
        parameters={"a": f"uniform(0, {top})"}, observations={"y": f"normal(sin(a * x), {SD})"}
    )
    for x in settings:
        problem = boed.observe(problem, {"x": x}, {"y": np.sin(truth * x)})
    return problem


@pytest.mark.parametrize(
    ("settings", "x"), [([1], 0.013), ([1, 0.5], 0.77), ([1, 1.37, 2.9, 0.61], 4)]
)
def test_every_alias_of_a_frequency_is_kept(settings, x):
    a = (np.arange(10**6) + 0.5) / 2000
    mass = np.prod([stats.norm.pdf(np.sin(216 * s), np.sin(a * s), SD) for s in settings], axis=0)
    means, edges = np.histogram(np.sin(a * x), 6000, (-1.5, 1.5), weights=mass)
    step = edges[1] - edges[0]
    blurred = np.convolve(means, stats.norm.pdf(np.arange(-400, 401) * step, 0, SD), "same")
    truth = stats.entropy(blurred) + np.log(step) - stats.norm(0, SD).entropy()
    assert_holds(boed.estimate(aliased(500, settings, 216), {"x": x}), truth, 1e-4)


@pytest.mark.parametrize(
    ("formula", "value"), [("a * b", 2), ("a**2 + b**2", 9), ("b - sin(3 * a)", 0)]
)
def test_the_proposal_covers_a_curved_ridge(formula, value):
    problem = line(
        parameters=dict.fromkeys("ab", "uniform(-5, 5)"),
        observations={"y": f"normal({formula}, {SD})"},
    )
    observed = experiment(boed.observe(problem, {"x": 1}, {"y": value}), {"x": 1})
    log_weight = observed.sample(Seed(1), 2**14).log_weight[:, 0]
    grid = (np.arange(2500) + 0.5) / 250 - 5
    means = eval(formula, {"a": grid[:, None], "b": grid, "sin": np.sin})
    evidence = stats.norm.pdf(value, means, SD).mean()
    assert np.exp(log_weight).mean() == pytest.approx(evidence, rel=0.03)
    assert effective_size(log_weight) > 2**14 / 5


def test_a_peak_too_narrow_to_be_found_is_refused():
    problem = aliased(1e8, np.sqrt([1, 2, 3, 5, 6, 7, 10, 11, 13, 14]), 43_210_987.6)
    with pytest.raises(boed.InputError, match="more separate peaks than can be found"):
        experiment(problem, {"x": 1})
