"""Plug-ins, ODEs, earlier fits and data."""

import math
import time

import numpy as np
import pytest
from scipy import integrate, linalg, stats
from support import LINE, assert_holds, bundled, experiment, gaussian_eig, line, written

import boed
from boed.analysis.learning import belief_draws
from boed.sampling import Seed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Noisy:
    def __init__(self, sd=1.0, shift=0.0):
        self.sd, self.shift = sd, shift

    def simulate(self, params, design, rng):
        return rng.normal(params["slope"] * design["x"], 1)

    def log_prob(self, y, params, design):
        return stats.norm.logpdf(y, params["slope"] * design["x"] + self.shift, self.sd)


class OnlySimulates:
    simulate = Noisy.simulate


@pytest.mark.parametrize(
    "function",
    [
        lambda a, x: [a * x, a],
        {"python": lambda a, x: np.stack([a * x, a], axis=1), "vectorized": True},
    ],
)
@pytest.mark.parametrize("estimator", ["auto", "adaptive"])
def test_functions_serve_in_formulas(function, estimator):
    problem = line(functions={"f": function}, observations={"y": "normal(f(slope, x), 1)"})
    assert_holds(boed.estimate(problem, {"x": 2}, estimator=estimator, workers=1), math.log(6) / 2)


@pytest.mark.parametrize("estimator", ["auto", "adaptive", "nmc"])
def test_a_likelihood_and_a_scipy_prior_serve(estimator):
    problem = line(parameters={"slope": stats.norm(3, 2)}, observations={}, likelihood=Noisy)
    assert_holds(
        boed.estimate(problem, {"x": 1}, estimator=estimator, tolerance=0.03, workers=1),
        math.log(5) / 2,
    )


def test_a_likelihood_with_no_density_gets_a_lower_bound_only():
    estimate = boed.estimate(line(observations={}, likelihood=OnlySimulates()), {"x": 2}, workers=1)
    assert math.log(5) / 2 - 0.05 < estimate.interval[0] < math.log(5) / 2 + 0.01
    assert (estimate.interval[1], estimate.converged) == (None, False)


@pytest.mark.parametrize("wrong", [Noisy(sd=1.4), Noisy(sd=0.7), Noisy(shift=0.4)])
def test_a_log_prob_that_is_not_that_of_simulate_is_refused(wrong):
    with pytest.raises(boed.InputError, match="does not agree with simulate"):
        boed.check(line(observations={}, likelihood=wrong))


def test_a_slow_log_prob_is_tested_too():
    class Slow(Noisy):
        def simulate(self, params, design, rng):
            time.sleep(0.0012 * len(params["slope"]))
            return super().simulate(params, design, rng)

    with pytest.raises(boed.InputError, match="does not agree with simulate"):
        boed.estimate(line(observations={}, likelihood=Slow(shift=2)), {"x": 2}, workers=1)


def test_a_function_with_noise_of_its_own_is_refused():
    generator = np.random.default_rng(0)
    problem = line(
        functions={"f": lambda a: a + generator.normal()}, observations={"y": "normal(f(slope), 1)"}
    )
    with pytest.raises(boed.InputError, match=r"functions\.f: it gives other results"):
        boed.estimate(problem, {"x": 1}, workers=1)


@pytest.mark.parametrize(("written_as", "means"), [("<2.5", "<3"), (">1.5", ">1"), ("<0.5", "0")])
def test_a_censored_count_may_have_a_limit_that_is_not_whole(tmp_path, written_as, means):
    def after(cell):
        data = written(tmp_path, data_csv=f"x,y\n1,{cell}\n")
        problem = line(observations={"y": "poisson(exp(slope * x))"})
        return boed.estimate(problem, {"x": 1}, data=data).eig

    assert after(written_as) == pytest.approx(after(means), abs=0.01)


def test_an_exception_shows_the_users_line_and_its_arguments(tmp_path):
    scenario = LINE.replace("slope * x", "f(slope, x)") + '[functions]\nf = "own.py:f"\n'
    path = written(
        tmp_path,
        line_toml=scenario,
        own_py="import math\n\ndef f(a, x):\n    return math.sqrt(a) * x\n",
    )
    with pytest.raises(
        boed.RunError,
        match=r"ValueError.*own.py, line 4: return math.sqrt\(a\) \* x.*\(-[\d.]+, 1\)",
    ):
        boed.rank(boed.load(path), workers=1)


def states(ode, times, name, draws=64, **sections):
    defaults = {
        "parameters": {"k": "lognormal(0, 0.5)"},
        "design": {"t": {"low": 0, "high": 99, "size": 3}},
    }
    problem = boed.define(
        **(defaults | sections), ode={"time": "t", **ode}, observations={"y": f"normal({name}, 1)"}
    )
    own = experiment(problem, {"t": times})
    scope = own.scope(belief_draws(own, Seed(0), draws))
    return scope["k"][..., 0, :], scope[name][..., 0, :]


@pytest.mark.parametrize("scale", [1, 1e-12, 1e9])
def test_unsorted_repeated_and_zero_times_with_doses(scale):
    t = np.array([5, 0, 2, 2, 3, 0.5])[:, None]
    ode = {
        "initial": {"a": scale},
        "rates": {"a": "-k * a"},
        "doses": [{"state": "a", "at": "[0, 2]", "amount": f"[{3 * scale}, {scale}]"}],
    }
    k, found = states(ode, t.ravel(), "a")
    np.testing.assert_allclose(
        found / scale,
        (1 + 3 * (t > 0)) * np.exp(-k * t) + (t > 2) * np.exp(-k * (t - 2)),
        rtol=2e-5,
        atol=1e-8,
    )


def test_a_stiff_system():
    ode = {
        "initial": {"a": 1, "b": 0, "c": 0},
        "rates": {
            "a": "-0.04 * k * a + 1e4 * b * c",
            "b": "0.04 * k * a - 1e4 * b * c - 3e7 * b^2",
            "c": "3e7 * b^2",
        },
    }
    k, found = states(ode, [1, 90], "b", draws=16)

    def rates(t, y):
        first = -0.04 * k[0] * y[0] + 1e4 * y[1] * y[2]
        return first, -first - 3e7 * y[1] ** 2, 3e7 * y[1] ** 2

    reference = integrate.solve_ivp(
        rates, (0, 90), [1, 0, 0], "Radau", [1, 90], rtol=1e-10, atol=1e-16
    )
    np.testing.assert_allclose(found[:, 0], reference.y[1], rtol=1e-4)


def test_array_states_separate_and_coupled():
    t = np.array([0.5, 1, 2])
    k, found = states(
        {"initial": {"a": 1}, "rates": {"a": "-k * a"}},
        t,
        "a",
        parameters={"k": {"prior": "lognormal(0, 0.5)", "size": [4, 1]}},
    )
    np.testing.assert_allclose(found, np.exp(-k * t[:, None]), rtol=1e-4, atol=1e-7)
    flow = np.array([[-1, 0, 0], [1, -2, 0], [0, 2, 0]])
    k, found = states(
        {"initial": {"a": [1, 0, 0]}, "rates": {"a": "k * flow @ a"}},
        t,
        "a",
        constants={"flow": flow},
    )
    np.testing.assert_allclose(
        found[..., 0].T, [linalg.expm(k[0] * flow * time)[:, 0] for time in t], atol=1e-5
    )


def test_a_short_pulse_and_a_named_formula_in_the_rates():
    ode = {"initial": {"a": 0}, "rates": {"a": "inflow - loss"}}
    k, found = states(
        ode,
        [60],
        "a",
        model={"inflow": "where(t > 50 and t < 50.01, 100, 0)", "loss": "0.01 * k * a"},
    )
    np.testing.assert_allclose(found[0], np.exp(-0.01 * k * 9.995), rtol=1e-4)


@pytest.mark.parametrize("prior", ["lognormal(0, 0.5)", "lognormal(-2.3, 0.5)"])
def test_a_failed_solve_is_never_taken_for_a_result(prior):
    ode = {"time": "x", "initial": {"a": 1}, "rates": {"a": "k * a^2"}}
    with pytest.raises(boed.InputError, match=r"the solver failed.* k = "):
        boed.estimate(
            line(parameters={"k": prior}, ode=ode, observations={"y": "normal(a, 1)"}),
            {"x": 3},
            workers=1,
        )


def test_a_thousand_draws_stand_for_their_distribution(tmp_path):
    root = np.array([[1, 0, 0], [0.9, 0.3, 0], [-2, 1, 0.5]])
    draws = 5 + np.random.default_rng(0).standard_normal((1000, 3)) @ root.T
    table = written(
        tmp_path, fit_csv="lp__,a,b,c\n" + "\n".join(f"0,{a},{b},{c}" for a, b, c in draws)
    )
    problem = line(
        parameters={}, prior={"draws": str(table)}, observations={"y": "normal([a, b, c], x)"}
    )
    truth = gaussian_eig(root / 0.02695)
    assert truth == pytest.approx(9, abs=0.02)
    assert boed.estimate(problem, {"x": 0.02695}).eig == pytest.approx(truth, abs=0.15)


def test_draws_keep_their_weights_bounds_skew_modes_and_discrete_columns():
    generator, count = np.random.default_rng(1), 4000
    kind = generator.integers(2, size=count)
    columns = {
        "kind": kind,
        "weight": 1 + 2 * kind,
        "skewed": generator.lognormal(kind, 1),
        "flat": generator.uniform(2, 5, count),
        "twin": generator.normal(generator.choice([-3, 3], count)),
    }
    own = experiment(
        line(
            parameters={},
            prior={"draws": columns},
            observations={"y": "normal(kind + skewed + flat + twin, x)"},
        ),
        {"x": 1},
    )
    scope = own.scope(belief_draws(own, Seed(0), 2**14))
    assert {*scope["kind"].ravel()} == {0, 1}
    assert scope["kind"].mean() == pytest.approx(0.75, abs=0.02)
    assert np.log(scope["skewed"][scope["kind"] == 1]).mean() == pytest.approx(1, abs=0.08)
    assert 1.99 < scope["flat"].min() < scope["flat"].max() < 5.01
    assert (np.abs(scope["twin"]) < 1).mean() < 0.05


@pytest.mark.parametrize("estimator", ["auto", "adaptive", "nmc"])
@pytest.mark.parametrize(
    "goal",
    [{}, {"targets": ["w[0]"]}, {"targets": ["w[0] + w[1]"]}, {"predict": "normal(w[1], 0.1)"}],
)
def test_the_next_experiment_given_data(tmp_path, estimator, goal):
    x = np.array([0.3, 0.3, 1.1, 9.0, 2.0])
    table = written(tmp_path, data_csv="x,y\n" + "\n".join(f"{a},{1 + a / 2}" for a in x))
    problem = line(
        parameters={"w": {"prior": "normal(0, 1)", "size": 2}},
        observations={"y": "normal(w[0] + w[1] * x, 0.5)"},
        goal=goal,
    )
    rows = np.column_stack([np.ones(6), [*x, 0]]) / 0.5
    before, after = (np.linalg.inv(np.eye(2) + own.T @ own) for own in (rows[:-1], rows))
    about, noise = {
        "{}": (np.eye(2), 0),
        "{'targets': ['w[0]']}": ([[1, 0]], 0),
        "{'targets': ['w[0] + w[1]']}": ([[1, 1]], 0),
    }.get(str(goal), ([[0, 1]], 0.01))
    spreads = [np.linalg.det(about @ own @ np.transpose(about) + noise) for own in (before, after)]
    estimate = boed.estimate(problem, {"x": 0}, data=table, estimator=estimator, tolerance=0.01)
    assert_holds(estimate, math.log(spreads[0] / spreads[1]) / 2)


def test_censored_data_count_as_their_tail(tmp_path):
    table = written(tmp_path, data_csv="x,y\n" + "2,<0.5\n" * 3 + "1,>-2\n")
    slope, y = np.linspace(-8, 8, 801), np.linspace(-30, 30, 1201)
    weight = (
        stats.norm.pdf(slope) * stats.norm.cdf(0.5 - 2 * slope) ** 3 * stats.norm.sf(-2 - slope)
    )
    density = stats.norm.pdf(y[:, None] - 3 * slope) @ weight / weight.sum()
    assert_holds(
        boed.estimate(line(), {"x": 3}, data=table),
        stats.entropy(density) + math.log(0.05) - stats.norm.entropy(),
    )


def test_impossible_data_name_their_row(tmp_path):
    table = written(tmp_path, data_csv="x,y\n1,1\n1,2\n")
    with pytest.raises(boed.InputError, match=r"data.csv: line 3: the model cannot give"):
        boed.estimate(
            line(observations={"y": "bernoulli(sigmoid(slope * x))"}), {"x": 1}, data=table
        )


def test_data_far_from_the_prior_and_data_from_an_ode(tmp_path):
    table = written(
        tmp_path, data_csv="x,y\n" + "".join(f"{x},{14 * x}\n" for x in np.linspace(0.1, 4, 200))
    )
    precision = 1 + np.square(np.linspace(0.1, 4, 200)).sum()
    by_ode = line(
        ode={"time": "x", "initial": {"a": 0}, "rates": {"a": "slope"}},
        observations={"y": "normal(a, 1)"},
    )
    for problem in (line(), by_ode):
        assert_holds(
            boed.estimate(problem, {"x": 4}, data=table, workers=1, tolerance=1e-3),
            math.log1p(16 / precision) / 2,
        )


def test_choose_observe_and_update():
    problem, generator = bundled("psychometric"), np.random.default_rng(0)
    for _ in range(6):
        design = boed.choose(problem)
        problem = boed.observe(
            problem, design, {"correct": generator.random() < (0.97 if design["x"] > -1 else 0.5)}
        )
    assert len(problem.data.rows) == 6
    repeated = line(observations={"y": {"distribution": "normal(slope, 1)", "repeats": "x"}})
    assert_holds(
        boed.estimate(boed.observe(repeated, {"x": 3}, {"y": [0.2, np.nan, 1]}), {"x": 3}),
        math.log(2) / 2,
    )


def test_easy_and_stiff_draws_in_one_batch():
    t = np.array([0.01, 1, 9])[:, None]
    ode = {"initial": {"a": 1, "b": 0}, "rates": {"a": "-k * a", "b": "k * a - b / 7"}}
    k, found = states(ode, t.ravel(), "b", draws=8192, parameters={"k": "loguniform(0.5, 1e4)"})
    np.testing.assert_allclose(
        found, k / (k - 1 / 7) * (np.exp(-t / 7) - np.exp(-k * t)), rtol=1e-4
    )
