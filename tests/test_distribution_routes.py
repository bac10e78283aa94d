"""Every family, under every wrapper: its sampler, density, tails, matrix form, listed support and
scores against one another."""

import itertools
import re

import numpy as np
import pytest
from scipy import special

from boed.arrays import lift, total
from boed.distributions.catalogue import CATALOGUE, Law
from boed.distributions.repeats import stacked, summarised
from boed.formula import parse
from boed.sampling import Seed, normals

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each with a parameter p in (0, 1), and limits that cut into it.
SCALAR = {
    "normal(5 + p, p)": (5.2, 6),
    "normal(p, variance=2)": (0, 1),
    "lognormal(p, p)": (1.2, 2),
    "halfnormal(p)": (0.2, 0.6),
    "student_t(3, p, p)": (0, 1),
    "student_t(5 * p, 0, 1)": (0, 1),
    "laplace(p, p)": (0, 1),
    "uniform(-1 - p, 2 + p)": (0, 1),
    "loguniform(p / 10, 10)": (0.5, 3),
    "beta(p, 2)": (0.05, 0.5),
    "gamma(3 * p, rate=p)": (1, 4),
    "gamma(0.5, scale=p)": (0.05, 0.3),
    "exponential(rate=p)": (1, 4),
    "bernoulli(p)": (0, 1),
    "binomial(9, p)": (2, 6),
    "binomial(8, p)": (1.5, 5.5),
    "poisson(8 * p)": (2, 6),
    "negative_binomial(mean=6 * p, dispersion=2)": (1, 5),
    "negative_binomial(mean=3, dispersion=p)": (1, 5),
    "categorical([p / 2, p / 2, 0.5 - p / 2, 0.5 - p / 2])": (1, 2),
}
WRAPPERS = [
    "{0}",
    "truncated({0}, low={1})",
    "truncated({0}, high={2})",
    "truncated({0}, low={1}, high={2})",
    "censored({0}, low={1})",
    "censored({0}, high={2})",
    "censored({0}, low={1}, high={2})",
    "censored(truncated({0}, low={1}), high={2})",
    "truncated(truncated({0}, low={1}), high={2})",
]
WRAPPED = [
    wrapper.format(text, *limits)
    for (text, limits), wrapper in itertools.product(SCALAR.items(), WRAPPERS)
]
ARRAYS = [
    "normal(5 + p * [1, 2], p)",
    "binomial([3, 9], p)",
    "truncated(poisson(8 * p), low=[0, 1, 3])",
    "truncated(halfnormal(p), high=[1, 2])",
    "truncated(gamma(2, rate=p), low=[1, 2])",
    "truncated(normal(0, 1), low=-3 - p)",
    "censored(poisson(8 * p), low=[1, 3], high=3)",
    "censored(exponential(rate=p), high=[0, 2])",
    "multinomial(7, [p / 2, p / 2, 1 - p])",
    "multinomial([2, 3], [p, 1 - p])",
    "dirichlet([p, 1, 2])",
    "mvnormal([p, 2 * p], [[1, 0.5], [0.5, 1]])",
    "mvnormal([[p, 0], [1, p], [p, p]], [[3, 0.5], [0.5, 2]])",
    "mvnormal([0, 1], [[1, p], [p, 1]])",
]
# Values or densities that the textbook formulas lose to rounding.
EXTREME = [
    "gamma(0.001 * (1 + p), rate=0.001)",
    "gamma(1e15, rate=1 + p / 3e7)",
    "gamma(1e7, rate=1 + p / 3e3)",
    "beta(1, 0.002 * (1 + p))",
    "beta(0.003, 0.002 * (1 + p))",
    "beta(1e14 * (1 + p / 1e7), 3e14)",
    "beta(2 + p, 1e14)",
    "dirichlet([0.002 * (1 + p), 0.001, 0.01])",
    "dirichlet([1e14 * (1 + p / 1e7), 2e14, 1e14])",
    "censored(beta(1, 0.01 * (1 + p)), low=0.9)",
    "truncated(gamma(0.002 * (1 + p), rate=1), high=1e-200)",
    "lognormal(1000 * p, 1000)",
    "poisson(1e15 + 3e7 * p)",
    "poisson(1e21 + 3e10 * p)",
    "binomial(1e15, 0.5 + p / 6e7)",
    "binomial(1e18, (1 + p) * 3e-18)",
    "multinomial(1e15, [0.2 + p / 1e8, 0.3 - p / 1e8, 0.5])",
    "negative_binomial(mean=3 + p, dispersion=1e16)",
    "negative_binomial(mean=1e15 * (1 + p), dispersion=2)",
    "truncated(truncated(halfnormal(1 + p / 2), low=100), low=200)",
    "truncated(poisson(4 + 2 * p), low=40)",
    "truncated(binomial(100, 0.1 + p / 10), low=70)",
    "truncated(negative_binomial(mean=1 + p, dispersion=3), low=60)",
]
FORMS = {
    "plain": lambda law, text: law,
    "unbounded": lambda law, text: law.unbounded(),
    "stacked": lambda law, text: stacked(law, lift(2)),
    "none": lambda law, text: summarised(law.unbounded(), lift(0), known_spread(text)),
    "one": lambda law, text: summarised(law.unbounded(), lift(1), known_spread(text)),
    "three": lambda law, text: summarised(law.unbounded(), lift(3), known_spread(text)),
}


def known_spread(text):
    return not Law.read(parse(text)).spread_names


def at(text, p, form="plain"):
    return FORMS[form](Law.read(parse(text)).evaluate({"p": np.array(p, ndmin=2)}), text)


def draws(law, count):
    size = int(np.prod(law.noise_shape))
    return law.from_normal(normals(Seed(0), size, count).reshape(*law.noise_shape, 1, count))


def test_every_family_is_here():
    assert {*CATALOGUE} <= {*re.findall(r"(\w+)\(", " ".join(WRAPPED + ARRAYS))}


def assert_sampler_has_the_density(text, form, near, far):
    """Each of two sources is as likely, given a draw, as the density says: Bennett's identity."""
    laws = [at(text, p, form) for p in (near, far)]
    doubts = []
    for source, rival in (laws, laws[::-1]):
        x = draws(source, 4096)
        own = total(source.log_prob(x))
        assert np.isfinite(own).all(), form
        doubts.append(special.expit(total(rival.log_prob(x)) - own).mean())
    assert doubts[0] == pytest.approx(doubts[1], abs=4e-3), form


@pytest.mark.parametrize("text", WRAPPED + ARRAYS)
def test_the_sampler_has_the_density(text):
    for form in FORMS:
        assert_sampler_has_the_density(text, form, 0.35, 0.7)


@pytest.mark.parametrize("text", EXTREME)
def test_the_sampler_has_the_density_at_the_ends_of_floating_point(text):
    assert_sampler_has_the_density(text, "unbounded", 0, 1)
    assert_sampler_has_the_density(text, "three", 0, 1)
    first, second = (at(text, p, "unbounded") for p in (0, 1))
    x = draws(first, 1024)
    assert 1e-3 < (first.log_prob(x) - second.log_prob(x)).mean() < 3


@pytest.mark.parametrize("text", [text for text in WRAPPED if "censored" not in text])
def test_the_tails_invert_the_sampler_and_sum_the_density(text):
    for law in (at(text, 0.4), at(text, 0.4, "unbounded")):
        z = np.linspace(-3, 3, 13)[None]
        x = law.from_normal(z)
        cdf = np.exp(law.log_cdf(x))
        np.testing.assert_allclose(cdf + np.exp(law.log_sf(x)), 1, atol=1e-9)
        if law.is_discrete:
            before = np.exp(law.log_cdf(x - 1))
            assert ((before <= special.ndtr(z) + 1e-9) & (special.ndtr(z) <= cdf + 1e-9)).all()
            np.testing.assert_allclose(np.exp(law.log_prob(x)), cdf - before, atol=1e-9)
        else:
            np.testing.assert_allclose(cdf, special.ndtr(z), atol=1e-6)
            slope = (law.from_normal(z + 1e-4) - law.from_normal(z - 1e-4)) / 2e-4
            density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / slope
            np.testing.assert_allclose(np.exp(law.log_prob(x)), density, rtol=1e-3)


def listed(law):
    """Every value up to the largest, as `enumerate` lists them."""
    if (largest := law.largest()) is None:
        return None
    lengths = np.broadcast_to(largest[..., 0, 0], law.shape).ravel().astype(int) + 1
    return np.indices(lengths).reshape(*law.shape, 1, -1).astype(float)


@pytest.mark.parametrize("text", WRAPPED + ARRAYS)
def test_the_listed_support_holds_all_the_mass_and_the_matrix_form_is_the_density(text):
    for form in FORMS:
        source, pool = at(text, 0.4, form), at(text, [[0.2], [0.5], [0.9]], form)
        if (every := listed(source)) is not None:
            assert np.exp(total(source.log_prob(every))).sum() == pytest.approx(1), form
        for x in (draws(source, 32), every):
            if x is not None and (pairs := pool.matrix_form(x)):
                products = (total(np.where(a == 0, 0, a * b)) for a, b in pairs)
                both = np.broadcast_arrays(sum(products), total(pool.log_prob(x)))
                np.testing.assert_allclose(*both, atol=1e-8, err_msg=form)


@pytest.mark.parametrize("text", WRAPPED + ARRAYS)
def test_scores_are_the_slope_of_the_guide(text):
    for form in FORMS:
        law = at(text, [[0.4], [0.4 + 1e-7]], form)
        x = draws(base := law.first_inner(), 16)
        if (coordinates := law.coordinates(x)) is not None:
            slope = sum(
                total(np.nan_to_num(np.diff(coordinate, axis=-2)) * score.slope)
                for coordinate, score in zip(coordinates, base.scores(x), strict=True)
                if coordinate.shape[-2] > 1
            )
            guide = np.broadcast_to(total(law.guide(x)), (2, 16))
            both = np.broadcast_arrays(slope / 1e-7, np.diff(guide, axis=0) / 1e-7)
            np.testing.assert_allclose(*both, atol=2e-3, rtol=2e-3, err_msg=form)


@pytest.mark.parametrize("text", [text for text in WRAPPED if "censored" in text])
def test_a_few_readings_at_a_limit_score_the_same_among_many_as_alone(text):
    p = np.linspace(0.2, 0.8, 2 * 80).reshape(2, 80)
    x = np.sort(draws(at(text, 0.5), 64))[:, [0, -1, *[32] * 78]]
    alone = np.hstack([at(text, p[:, [k]]).log_prob(x[:, [k]]) for k in range(3)])
    np.testing.assert_allclose(at(text, p).log_prob(x)[:, :3], alone)


@pytest.mark.parametrize("text", ["normal(p, p)", "laplace(p, 1)", "uniform(0, p)", "poisson(9)"])
def test_a_reading_that_is_not_taken_shows_nothing(text):
    assert not draws(at(text, 0.5, "none"), 8).any()
