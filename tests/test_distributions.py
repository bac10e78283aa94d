import numpy as np
import pytest
from scipy import special, stats

import boed
from boed.arrays import lift
from boed.distributions.catalogue import Law
from boed.formula import parse
from boed.sampling import Seed, _mirrored, _mirrored_net, net_through, normals, uniforms, widen

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SCALAR = {
    "normal(1, 2)": stats.norm(1, 2),
    "normal(mean=1, variance=4)": stats.norm(1, 2),
    "lognormal(0.3, 0.7)": stats.lognorm(0.7, scale=np.exp(0.3)),
    "halfnormal(2)": stats.halfnorm(scale=2),
    "student_t(2.5, 1, 0.5)": stats.t(2.5, 1, 0.5),
    "laplace(1, 2)": stats.laplace(1, 2),
    "uniform(-1, 3)": stats.uniform(-1, 4),
    "loguniform(0.01, 10)": stats.loguniform(0.01, 10),
    "beta(0.5, 0.7)": stats.beta(0.5, 0.7),
    "beta(25, 75)": stats.beta(25, 75),
    "gamma(0.3, rate=4)": stats.gamma(0.3, scale=0.25),
    "gamma(shape=200, scale=4)": stats.gamma(200, scale=4),
    "exponential(rate=2)": stats.expon(scale=0.5),
    "exponential(scale=2)": stats.expon(scale=2),
    "bernoulli(0.3)": stats.bernoulli(0.3),
    "binomial(20, 0.1)": stats.binom(20, 0.1),
    "binomial(200000, 0.999)": stats.binom(200000, 0.999),
    "poisson(0.2)": stats.poisson(0.2),
    "poisson(1e6)": stats.poisson(1e6),
    "negative_binomial(mean=30, dispersion=0.5)": stats.nbinom(0.5, 0.5 / 30.5),
    "categorical([0.2, 0.5, 0.3])": stats.rv_discrete(values=([0, 1, 2], [0.2, 0.5, 0.3]))(),
    "truncated(normal(1, 2), low=0, high=2)": stats.truncnorm(-0.5, 0.5, 1, 2),
    "truncated(normal(0, 1), low=12)": stats.truncnorm(12, np.inf),
    "truncated(exponential(rate=1), high=2)": stats.truncexpon(2),
}
Z = np.linspace(-4.5, 4.5, 38)


def distribution(text, **values):
    return Law.read(parse(text)).evaluate(values)


@pytest.mark.parametrize(("text", "oracle"), SCALAR.items())
def test_quantiles_densities_and_tails_agree_with_scipy(text, oracle):
    own = distribution(text)
    x = own.from_normal(Z[None])
    np.testing.assert_allclose(x[0], oracle.ppf(special.ndtr(Z)), rtol=1e-6, atol=1e-30)
    density = oracle.logpmf if own.is_discrete else oracle.logpdf
    np.testing.assert_allclose(own.log_prob(x)[0], density(x[0]), rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(np.exp(own.log_cdf(x))[0], oracle.cdf(x[0]), rtol=1e-5, atol=1e-12)
    np.testing.assert_allclose(np.exp(own.log_sf(x))[0], oracle.sf(x[0]), rtol=1e-5, atol=1e-12)
    if np.isfinite(least := oracle.support()[0]):
        assert own.log_prob(lift(least - 1)).item() == -np.inf


COV = [[2, 0.6, 0], [0.6, 1, -0.3], [0, -0.3, 0.5]]
VECTOR = {
    f"mvnormal([1, 0, -1], {COV})": stats.multivariate_normal([1, 0, -1], COV),
    "dirichlet([0.5, 2, 4])": stats.dirichlet([0.5, 2, 4]),
    "multinomial(30, [0.2, 0.5, 0.3])": stats.multinomial(30, [0.2, 0.5, 0.3]),
}


@pytest.mark.parametrize(("text", "oracle"), VECTOR.items())
def test_vector_families_agree_with_scipy(text, oracle):
    own = distribution(text)
    x = own.from_normal(normals(Seed(0), 3, 2**14)[:, None])
    reference = oracle.rvs(2**17, random_state=0).T
    np.testing.assert_allclose(x[:, 0].mean(axis=1), reference.mean(axis=1), atol=0.03)
    np.testing.assert_allclose(
        np.cov(x[:, 0]), np.cov(reference), rtol=0.03, atol=0.015 * reference.var(axis=1).max()
    )
    density = oracle.logpmf if own.is_discrete else oracle.logpdf
    np.testing.assert_allclose(
        own.log_prob(x)[0, :20], [density(row) for row in x[:, 0, :20].T], rtol=1e-8
    )


@pytest.mark.parametrize("family", ["normal", "lognormal", "gamma", "beta"])
def test_a_ninety_percent_range_is_met(family):
    ends = distribution(f"{family}(q05=0.02, q95=0.6)").from_normal(special.ndtri([[0.05, 0.95]]))
    np.testing.assert_allclose(ends[0], [0.02, 0.6], rtol=1e-6)


def test_limits_on_counts_and_censoring_keep_their_mass():
    counts = np.arange(40.0)[None]
    inside = stats.poisson.pmf(np.arange(2, 7), 3)
    truncated = np.exp(distribution("truncated(poisson(3), low=2, high=6)").log_prob(counts))[0]
    np.testing.assert_allclose(truncated[2:7], inside / inside.sum())
    assert truncated.sum() == pytest.approx(1)
    censored = np.exp(distribution("censored(poisson(3), low=2, high=6)").log_prob(counts))[0]
    np.testing.assert_allclose(
        censored[2:7], [stats.poisson.cdf(2, 3), *inside[1:-1], stats.poisson.sf(5, 3)]
    )
    assert distribution("censored(normal(0, 1), high=40)").log_prob(
        lift(40)
    ).item() == pytest.approx(stats.norm.logsf(40))


def test_a_few_censored_readings_among_many():
    generator = np.random.default_rng(0)
    mean, x = generator.normal(size=(3, 5, 200)), generator.normal(size=(3, 1, 200)).clip(-1.5, 2)
    ends = [stats.norm.logcdf(-1.5, mean), stats.norm.logsf(2, mean)]
    np.testing.assert_allclose(
        distribution("censored(normal(p, 1), low=-1.5, high=2)", p=mean).log_prob(x),
        np.select([x == -1.5, x == 2], ends, stats.norm.logpdf(x, mean)),
    )


@pytest.mark.parametrize(
    "text",
    [
        "gamma(2, 3)",
        "exponential(2)",
        "normal(0)",
        "normal(0, 1, variance=1)",
        "negative_binomial(3, 2)",
    ],
)
def test_ambiguous_or_missing_arguments_show_the_usage(text):
    with pytest.raises(boed.InputError, match=r"write \w+\("):
        distribution(text)


def test_scrambled_points_stay_stratified_and_differ_by_seed():
    points = uniforms(Seed(3), 40, 256)
    assert (np.sort((points * 256).astype(int)) == np.arange(256)).all()
    assert len({*map(tuple, (points[:2] * 16).astype(int).T)}) == 256
    assert (points[:5] == uniforms(Seed(3), 5, 512)[:, :256]).all()
    firsts = [uniforms(Seed(seed), 2, 4)[1, 2] for seed in range(500)]
    assert stats.kstest(firsts, "uniform").pvalue > 1e-3


def test_a_net_through_a_point_has_it_as_an_ordinary_member():
    points = np.random.default_rng(0).standard_normal((3, 7))
    members = net_through(points, 16)
    assert (members[:, 0] == points).all()
    assert (
        np.sort((special.ndtr(members) * 16).astype(int), axis=1) == np.arange(16)[:, None]
    ).all()


@pytest.mark.parametrize("dimension", [1, 3, 20])
def test_widened_draws_keep_the_normal_moments(dimension):
    z, log_weight = widen(normals(Seed(0), dimension, 2**16), 1.4)
    weight = np.exp(log_weight)
    np.testing.assert_allclose(
        [weight.mean(), (weight * z[0] ** 2).mean(), (weight**2).mean()], [1, 1, 1.4], atol=0.03
    )


@pytest.mark.parametrize(("dimension", "exponent"), [(512, 10), (3, 20), (1, 0)])
def test_the_sobol_points_are_scipys(dimension, exponent):
    expected = stats.qmc.Sobol(dimension, scramble=False).random_base2(exponent)
    assert (_mirrored(_mirrored_net(dimension, exponent)) == expected.T * 2**32).all()
