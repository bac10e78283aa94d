"""`scipy.stats` distributions as priors."""

import math

import numpy as np
import pytest
from scipy import special, stats
from support import assert_holds, line

import boed
from boed.distributions.borrowed import ScipyPrior


def read_exactly(prior, mean="slope"):
    problem = line(parameters={"slope": prior}, observations={"y": f"normal({mean}, 0.01 * x)"})
    return boed.estimate(problem, {"x": 1}, workers=1)


def test_a_dirichlet_prior():
    problem = line(
        parameters={"p": stats.dirichlet([1, 1])}, observations={"y": "bernoulli(p[0] + 0 * x)"}
    )
    assert_holds(boed.estimate(problem, {"x": 1}, workers=1), math.log(2) - 0.5)


def test_a_multinomial_prior():
    prior = stats.multinomial(4, [0.2, 0.3, 0.5])
    assert_holds(read_exactly(prior, "slope[0] + 5 * slope[1]"), prior.entropy())


@pytest.mark.parametrize("shift", [0, 0.5, 0.1, 2, -2])
def test_a_shifted_count(shift):
    assert_holds(read_exactly(stats.binom(3, 0.3, loc=shift)), stats.binom(3, 0.3).entropy())


@pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="new in SciPy 1.16")
def test_a_count_in_the_new_style():
    prior = stats.Binomial(n=3, p=0.3)
    assert ScipyPrior(prior).is_discrete
    assert_holds(read_exactly(prior), stats.binom(3, 0.3).entropy())


def test_listed_values_and_a_normal_in_the_new_style():
    listed = stats.rv_discrete(values=([0.5, 2], [0.3, 0.7]))
    assert_holds(read_exactly(listed), stats.entropy([0.3, 0.7]))
    assert_holds(read_exactly(stats.Normal(mu=1, sigma=0.02)), math.log(5) / 2)


@pytest.mark.parametrize("prior", [stats.norm(), stats.Normal(), stats.norm([0, 0], 1)])
def test_both_tails_keep_their_digits(prior):
    z = np.array([[-12, -8.5, 0, 7.5, 8.5, 12]])
    found = ScipyPrior(prior).from_normal(z)
    np.testing.assert_allclose(found, np.broadcast_to(z, found.shape), atol=1e-9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("prior", [stats.poisson(3), stats.geom(0.2), stats.t(3), stats.rice(2)])
def test_far_tails_are_finite_and_in_order(prior):
    z = np.array([[-40, -9, -1, 1, 5, 9, 40]])
    found = ScipyPrior(prior).from_normal(z)[0]
    assert np.isfinite(found).all() and (np.diff(found) >= 0).all()
    np.testing.assert_allclose(found[2:5], prior.ppf(special.ndtr(z[0, 2:5])))


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        (stats.multivariate_t([0, 0], df=3), "multivariate_t cannot"),
        (stats.dirichlet_multinomial([1, 2], 3), "dirichlet_multinomial cannot"),
        (stats.wishart(3, np.eye(2)), "wishart cannot"),
        (stats.gamma, "its arguments"),
        (stats.Normal, "its arguments"),
        (stats.dirichlet, "its arguments"),
        (np.ones(3), "expected a distribution"),
    ],
)
def test_what_cannot_be_a_prior_is_refused_by_name(prior, cause):
    with pytest.raises(boed.InputError, match=f"parameters.slope: .*{cause}"):
        line(parameters={"slope": prior})
