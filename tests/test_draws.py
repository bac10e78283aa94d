"""`[prior] draws`: what the fit keeps, what is refused, and the error that the rows leave."""

import math

import numpy as np
import pytest
from scipy import special, stats
from support import bundled, experiment, line

import boed
from boed.analysis.learning import belief_draws
from boed.evidence.fidelity import check_draws, error_from_rows
from boed.model.empirical.columns import read_columns
from boed.sampling import Seed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ROWS = 2000


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def printed(values, digits=6):
    return np.array([float(f"{value:.{digits}g}") for value in values])


def from_draws(columns, reading, **sections):
    sections = {"observations": {"y": reading}} | sections
    return line(parameters={}, prior={"draws": columns}, **sections)


def refitted(columns):
    """Draws of the prior that is fitted to these columns."""
    own = experiment(from_draws(columns, f"normal(x * ({' + '.join(columns)}), 1)"), {"x": 1})
    scope = own.scope(belief_draws(own, Seed(0), 2**13))
    return {name: scope[name][0] for name in columns}


def assert_near(problem, truth):
    """Within the estimate's interval and four times the error that the rows leave."""
    check_draws(own := experiment(problem, {"x": 1}))
    low, high = boed.estimate(problem, {"x": 1}, workers=1).interval
    slack = 4 * error_from_rows(own)
    assert slack < 0.15
    assert low - slack < truth < high + slack


def spiked(generator, at=0.0, share=0.3):
    return np.where(generator.random(ROWS) < share, at, generator.normal(size=ROWS))


def rejected(generator, values):
    """As Metropolis's algorithm repeats them."""
    return np.repeat(values, generator.geometric(0.3, len(values)))


def resampled(generator, values):
    weights = generator.lognormal(0, 1.5, len(values))
    return generator.choice(values, len(values), p=weights / weights.sum())


@pytest.mark.parametrize(
    ("make", "atoms", "step"),
    [
        (spiked, [0], None),
        (lambda g: spiked(g, math.pi / 7, 0.01), [math.pi / 7], None),
        (lambda g: np.sort(spiked(g)), [0], None),
        (lambda g: spiked(g).round(2), [0], None),
        (lambda g: g.normal(size=ROWS).clip(-0.5, 1), [-0.5, 1], None),
        (lambda g: rejected(g, spiked(g)), [0], None),
        (lambda g: resampled(g, spiked(g)), [0], None),
        (lambda g: rejected(g, g.normal(size=ROWS)), [], None),
        (lambda g: resampled(g, g.normal(size=ROWS)), [], None),
        (lambda g: g.normal(size=ROWS).round(1), [], None),
        (lambda g: printed(g.lognormal(0, 2, ROWS), 3), [], None),
        (lambda g: g.poisson(40, ROWS), [], 1),
        (lambda g: g.poisson(40, ROWS) / 2 - 7, [], 0.5),
        (lambda g: g.poisson(40, ROWS) * (g.random(ROWS) < 0.8), [0], 1),
        (lambda g: np.log(g.integers(1, 31, ROWS)), np.log(np.arange(1, 31)), None),
    ],
)
def test_atoms_and_grids_are_told_from_copies_and_rounding(generator, make, atoms, step):
    column = read_columns({"a": 1.0 * make(generator)})["a"]
    np.testing.assert_array_equal(column.atoms, atoms)
    assert (column.grid and column.grid.step) == step


def test_whether_a_parameter_is_at_its_spike(generator):
    y = np.linspace(-8, 8, 4001)
    spike, slab = stats.norm.pdf(y, 0, 0.5), stats.norm.pdf(y, 0, math.hypot(1, 0.5))
    truth = stats.entropy(0.3 * spike + 0.7 * slab) - 0.3 * stats.entropy(spike)
    truth -= 0.7 * stats.entropy(slab)
    goal = {"targets": ["a == 0"]}
    assert_near(from_draws({"a": spiked(generator)}, "normal(a * x, 0.5)", goal=goal), truth)


@pytest.mark.parametrize("law", [stats.poisson(40), stats.nbinom(2, 0.1)])
def test_a_count_read_exactly_gives_its_entropy(generator, law):
    counts = law.rvs(ROWS, random_state=generator)
    assert_near(from_draws({"a": counts}, "normal(a * x, 0.1)"), law.entropy())


def test_many_discrete_columns_are_not_capped_by_the_rows(generator):
    fit = refitted({name: generator.poisson(3, 500) for name in "abcde"})
    table = np.array([*fit.values()])
    assert (table % 1 == 0).all()
    assert np.unique(table, axis=1).shape[1] > 3000
    np.testing.assert_allclose(table.var(axis=1), 3, atol=0.8)


def test_a_spike_stays_tied_to_its_indicator(generator):
    used = generator.integers(2, size=ROWS)
    fit = refitted({"used": used, "a": used * generator.normal(2, 1, ROWS), "b": spiked(generator)})
    assert ((fit["a"] == 0) == (fit["used"] == 0)).all()
    assert (fit["b"] == 0).mean() == pytest.approx(0.3, abs=0.04)


def test_heavy_tails(generator):
    fit = refitted({"a": generator.standard_cauchy(ROWS)})
    assert (np.abs(fit["a"]) > 30).mean() == pytest.approx(2 * stats.cauchy.sf(30), rel=0.5)
    assert (np.abs(fit["a"]) < 1).mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a * b,
        lambda a, b: a / b,
        lambda a, b: a + b,
        lambda a, b: np.exp(a),
        lambda a, b: np.hypot(a, b),
        lambda a, b: special.expit(a - 2 * b),
    ],
)
def test_a_column_that_is_a_function_of_others_stays_one(generator, function):
    a, b = generator.normal(1, 1, ROWS), generator.lognormal(0, 0.5, ROWS)
    fit = refitted({"a": printed(a), "b": printed(b), "c": printed(function(a, b))})
    np.testing.assert_allclose(fit["c"], function(fit["a"], fit["b"]), rtol=1e-5, atol=1e-5)
    assert (fit["a"].std(), np.log(fit["b"]).std()) == pytest.approx((1, 0.5), rel=0.08)


def test_shares_stay_positive_and_sum_to_one(generator):
    shares = map(printed, generator.dirichlet([1, 2, 0.5], ROWS).T)
    table = np.array([*refitted(dict(zip("abc", shares, strict=True))).values()])
    assert (table > 0).all()
    np.testing.assert_allclose(table.sum(axis=0), 1)
    np.testing.assert_allclose(table.mean(axis=1), np.array([1, 2, 0.5]) / 3.5, atol=0.02)


def test_ordered_columns_stay_in_order(generator):
    low, high = np.sort(generator.random((2, 500)), axis=0)
    fit = refitted({"a": low, "b": high})
    assert ((fit["a"] > 0) & (fit["a"] < fit["b"]) & (fit["b"] <= 1)).all()


@pytest.mark.parametrize(
    ("make", "residual"),
    [
        (lambda a, noise: a**2 + 0.1 * noise, "10 * (b - a^2)"),
        (lambda a, noise: np.exp(1.5 * a) * noise, "b / exp(1.5 * a)"),
    ],
)
def test_a_banana_and_a_funnel(generator, make, residual):
    a, noise = generator.normal(size=(2, ROWS))
    problem = from_draws({"a": a, "b": make(a, noise)}, f"normal(x * {residual}, 1)")
    assert_near(problem, math.log(2) / 2)


class Radius:
    def simulate(self, params, design, rng):
        return rng.normal(np.hypot(params["a"], params["b"]), 0.001)


@pytest.fixture(scope="module")
def circle():
    """No mixture is as thin as this."""
    angle = np.random.default_rng(0).uniform(0, 2 * np.pi, 400)
    return {"a": np.cos(angle), "b": np.sin(angle)}


def test_a_fit_is_refused_only_where_its_fault_matters(circle):
    problem = from_draws(circle, "normal(where(x > 1, sqrt(a^2 + b^2), a), 0.2 / 10^x)")
    assert boed.estimate(problem, {"x": 0}, workers=1).converged
    with pytest.raises(boed.InputError, match=r"prior\.draws: .* the readings 'y' .*\[model\]"):
        boed.estimate(problem, {"x": 2}, workers=1)


def test_a_late_candidate_is_checked_too(circle):
    problem = from_draws(circle, "normal(x * sqrt(a^2 + b^2), 0.01)")
    with pytest.raises(boed.InputError, match=r"prior\.draws"):
        boed.rank(problem, [{"x": x} for x in [*np.linspace(0, 1e-4, 20), 4]], workers=1)


@pytest.mark.parametrize(
    "sections",
    [
        {"observations": {}, "likelihood": Radius},
        {"observations": {"y": "mvnormal([a^2 + b^2, x], [[1e-5, 0], [0, 1]])"}},
        {"observations": {"y": {"distribution": "poisson(x * (a^2 + b^2))", "repeats": "1e5"}}},
        {"goal": {"targets": ["b"]}},
        {"goal": {"predict": "normal(b, 0.001)"}},
    ],
)
def test_every_kind_of_reading_and_goal_is_checked(circle, sections):
    with pytest.raises(boed.InputError, match="differs from the rows"):
        check_draws(experiment(from_draws(circle, "normal(a * x, 0.001)", **sections), {"x": 1}))


def test_a_model_that_may_not_be_run_is_checked_by_its_columns(circle):
    calls = []
    functions = {"f": lambda a, b: calls.append(a) or a + b}
    own = experiment(from_draws(circle, "normal(f(a, b), x)", functions=functions), {"x": 1})
    calls.clear()
    with pytest.raises(boed.InputError, match="the column 'a'"):
        check_draws(own, may_run=False)
    assert error_from_rows(own, may_run=False) > 0
    assert not calls


def test_data_may_not_carry_the_belief_beyond_the_rows(generator):
    problem = from_draws({"a": generator.normal(size=ROWS)}, "normal(a * x, 1)")
    check_draws(experiment(boed.observe(problem, {"x": 1}, {"y": 2}), {"x": 1}))
    check_draws(experiment(boed.observe(problem, {"x": 100}, {"y": 600}), {"x": 1}))
    with pytest.raises(boed.InputError, match="'a' beyond all the draws"):
        check_draws(experiment(boed.observe(problem, {"x": 1}, {"y": 12}), {"x": 1}))


@pytest.mark.parametrize("rows", [30, 300, ROWS])
def test_well_behaved_draws_pass(generator, rows):
    for _ in range(3):
        a, b, c = generator.normal(size=(3, rows))
        columns = {"a": a, "b": np.exp(a + 0.3 * b), "c": c - a}
        chain = {
            name: values[rejected(Seed(0).generator(), range(rows))]
            for name, values in columns.items()
        }
        for table in (columns, chain, columns | {"weight": np.exp(-(a**2) / 2)}):
            check_draws(experiment(from_draws(table, "normal([a, b, c] * x, 0.05)"), {"x": 1}))


def test_the_bundled_draws_pass():
    check_draws(experiment(bundled("reactor"), "usual"))


@pytest.mark.parametrize("noise", [0.01, 1, 10])
def test_the_error_from_the_rows_is_that_of_a_fitted_variance(generator, noise):
    a = generator.normal(size=400)
    truth = a.var() / (a.var() + noise**2) / math.sqrt(2 * len(a))
    for table in ({"a": a}, {"a": np.tile(a, 2)}):
        own = experiment(from_draws(table, f"normal(a * x, {noise})"), {"x": 1})
        assert error_from_rows(own) == pytest.approx(truth, rel=0.2)
    assert error_from_rows(experiment(line(), {"x": 1})) == 0
