"""One statistical harness for every estimator, and the traps that give wrong intervals."""

import dataclasses
import math
import tracemalloc

import numpy as np
import pytest
from scipy import special, stats
from support import bundled, experiment, gaussian_eig, known, line

import boed
from boed.estimators import ESTIMATORS, POOL
from boed.estimators.base import Size
from boed.estimators.ceiling import ceiling
from boed.estimators.replicate import Job, replicates
from boed.evidence.annealing import annealed
from boed.evidence.bounds import Bounds
from boed.evidence.effort import Effort
from boed.evidence.integrand import Integrand
from boed.evidence.ladder import Rung, climb_ladder
from boed.evidence.pool import scan
from boed.evidence.proposals import Fitter
from boed.evidence.targets import LABELS
from boed.precision.interval import Summary
from boed.sampling import Seed

TWO = {"a": "normal(0, 1)", "b": "normal(0, 1)"}
EXACT = {
    "everything": (
        line(parameters=TWO, observations={"y": "normal([a, b] * x, 1)"}),
        {"x": 0.7},
        math.log(1.49),
    ),
    "target": (
        line(parameters=TWO, observations={"y": "normal(a * x + b, 1)"}, goal={"targets": ["a"]}),
        {"x": 1},
        math.log(1.5) / 2,
    ),
    "future": (line(goal={"predict": "normal(slope, 1)"}), {"x": 1}, math.log(4 / 3) / 2),
    "finite": (
        line(parameters={"p": "uniform(0, 1)"}, observations={"y": "bernoulli(p)"}),
        {"x": 1},
        math.log(2) - 0.5,
    ),
    "finite target": (
        line(
            parameters={"p": "uniform(0, 1)", "q": "uniform(0, 1)"},
            observations={"y": "bernoulli(p * q)"},
            goal={"targets": ["p"]},
        ),
        {"x": 1},
        stats.bernoulli(0.25).entropy() - 0.5,
    ),
}


def summary(own, estimator, size, count=24):
    return Summary(
        estimator,
        size,
        tuple(
            made
            for job in Job(own, estimator, size, Seed(1)).stacked(range(count))
            for made in replicates(job)
        ),
    )


def faults(estimator):
    """What an estimator gets wrong, against the claims that it makes for itself."""
    found, tried = [], 0
    for name, (problem, design, truth) in EXACT.items():
        own = experiment(problem, design)
        with problem.working():
            if estimator.obstacle(own):
                continue
        tried += 1
        seen = summary(own, estimator, Size(256, max(estimator.first(own).n_inner, 128)))
        if seen.lower > truth + 4 * seen.errors[0] or seen.upper < truth - 4 * seen.errors[1]:
            found.append(f"{name}: [{seen.lower}, {seen.upper}] does not bound {truth}")
        error, noise = seen.eig(0.02) - truth, 4 * seen.se
        allowed = {"up": (-noise, 0.1), "down": (-0.1, noise), "none": (-noise, noise)}.get(
            estimator.bias, (-0.1, 0.1)
        )
        if not allowed[0] <= error <= allowed[1]:
            found.append(f"{name}: off by {error}")
    return found if tried else ["it applies to nothing"]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_keeps_its_claims(name):
    assert faults(ESTIMATORS[name]) == []


def test_a_broken_estimator_fails_the_harness():
    def lower_twice(own, size, seed):
        terms = POOL.terms(own, Size(size.n_outer, 8), seed)
        return dataclasses.replace(terms, bounds=Bounds.exactly(terms.bounds.lower))

    assert any(
        "does not bound" in fault for fault in faults(dataclasses.replace(POOL, terms=lower_twice))
    )


def test_a_registered_estimator_is_used_by_name(monkeypatch):
    monkeypatch.setitem(ESTIMATORS, "mine", None)
    del ESTIMATORS["mine"]
    boed.register_estimator(dataclasses.replace(POOL, name="mine"))
    assert boed.estimate(line(), {"x": 1}, estimator="mine").plan.estimator == "mine"
    with pytest.raises(boed.InputError, match="already"):
        boed.register_estimator(dataclasses.replace(POOL, name="nmc"))


def test_nmc_is_biased_up_and_pce_down_on_pharmacokinetics():
    own = experiment(bundled("pharmacokinetics"), "hourly")
    up, down = (summary(own, ESTIMATORS[name], Size(128, 128), 8) for name in ("nmc", "pce"))
    assert up.eig(0.02) - 5 * up.se > 3.773 > down.eig(0.02) + 5 * down.se


def test_an_interval_claims_only_the_sides_that_are_bounded():
    estimate = boed.estimate(line(), {"x": 2}, estimator="laplace")
    assert estimate.eig == pytest.approx(math.log(5) / 2, abs=1e-4)
    assert (estimate.interval, estimate.converged) == ((0, None), False)


def test_an_estimator_that_does_not_apply_says_why():
    with pytest.raises(
        boed.InputError, match="enumerate does not apply here: the outcomes are continuous"
    ):
        boed.estimate(line(), {"x": 1}, estimator="enumerate")


def test_hierarchical_targets_are_bounded_by_seeing_every_subject():
    own = experiment(known("random_effects")[0], "early")
    with own.problem.working():
        values = [ceiling(own, Seed(seed)) for seed in range(8)]
        assert ceiling(experiment(*EXACT["target"][:2]), Seed(0)) == math.inf
    assert np.mean(values) == pytest.approx(math.log(1 + 12 / 0.3**2) / 2, abs=0.06)


def test_a_discrete_problem_is_summed_exactly():
    problem = line(
        parameters={"fault": "bernoulli(0.001)"},
        observations={"y": "bernoulli(0.01 + 0.9 * fault)"},
    )
    truth = (
        stats.bernoulli(0.0109).entropy()
        - 0.999 * stats.bernoulli(0.01).entropy()
        - 0.001 * stats.bernoulli(0.91).entropy()
    )
    assert boed.estimate(problem, {"x": 1}).eig == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize(
    "observation",
    [
        "normal(exp(3 * slope) * x, 0.001 + 0.01 * exp(3 * slope))",  # too wide a range for float32
        "normal(1e9 + slope * x / 100, 0.001)",
        "normal(1e9 * slope, 1e-3)",  # too wide for float64
        "poisson(maximum(slope, 0) * [x, 0])",  # zero rates
        "uniform(slope - 0.01, slope + 0.01)",  # outcomes that no draw can give
        "student_t(2, slope * [1, x], 0.1)",
        "normal(slope * x, 1)",
    ],
)
def test_the_kernel_agrees_with_a_plain_sum(observation):
    own = experiment(line(observations={"y": observation}), {"x": 2})
    with own.problem.working():
        outer, pool = (
            own.outer(Seed(0), 300),
            own.sample(Seed(1), 5000 if "uniform" not in observation else 64),
        )
        direct = (
            own.scope(pool)
            .distribution("y")
            .log_prob(outer.given["y"])
            .reshape(-1, len(pool.state), 300)
            .sum(axis=0)
        )
        weighted = direct + pool.log_weight - special.logsumexp(pool.log_weight)
        sums = scan(own, pool, outer.given, moments=True)
        expected = special.logsumexp(weighted, axis=0)
        mean = np.where(direct > -np.inf, np.exp(weighted - expected) * direct, 0).sum(axis=0)
        np.testing.assert_allclose(sums.log_evidence, expected, atol=1e-3, rtol=1e-9)
        np.testing.assert_allclose(
            sums.mean_log_likelihood[expected > -np.inf],
            mean[expected > -np.inf],
            atol=2e-3,
            rtol=1e-7,
        )


def test_memory_does_not_grow_with_the_pairs():
    own, peaks = experiment(bundled("pharmacokinetics"), "hourly"), []
    for count in (4096, 16384):
        tracemalloc.start()
        replicates(Job(own, POOL, Size(count, count), Seed(0)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 4 * peaks[0]


def test_a_proposal_that_misses_modes_shows_as_a_gap():
    problem, answers = known("symmetric_modes")
    seen = summary(experiment(problem, "even"), ESTIMATORS["adaptive"], Size(64, 32), 8)
    assert seen.lower < answers["even"] < seen.upper
    assert seen.gap > 1


def test_the_lower_bound_holds_in_forty_dimensions():
    problem = line(
        parameters={"w": {"prior": "normal(0, 1)", "size": 40}},
        observations={"y": "normal(w * x, 1)"},
    )
    truth, seen = (
        gaussian_eig(0.46 * np.eye(40)),
        summary(experiment(problem, {"x": 0.46}), POOL, Size(512, 512), 8),
    )
    assert seen.lower + 3 * seen.errors[0] < truth < seen.upper


def test_sampling_from_the_prior_admits_defeat_past_log_m():
    problem, answers = known("linear_informative")
    estimate = boed.estimate(problem, "corners", estimator="pool", effort=0.005)
    assert not estimate.converged
    assert "nats apart" in estimate.warnings[0]
    assert estimate.interval[0] < answers["corners"] < estimate.interval[1]
    assert estimate.eig < answers["corners"]


@pytest.mark.parametrize("goal", ["nuisance_reverses", "prediction"])
def test_bounds_cross_for_a_goal_at_a_tiny_inner_size(goal):
    problem, answers = known(goal)
    for name, truth in answers.items():
        seen = summary(experiment(problem, name), POOL, Size(256, 16), 8)
        assert seen.lower - 3 * seen.errors[0] < truth < seen.upper + 3 * seen.errors[1]


def test_annealing_brackets_a_known_evidence():
    own = experiment(
        line(
            parameters={"w": {"prior": "normal(0, 1)", "size": 8}},
            observations={"y": "normal(w * x, 1)"},
        ),
        {"x": 2},
    )
    with own.problem.working():
        outer, integrand, generator = (
            own.outer(Seed(0), 1024, widen=False),
            Integrand(own, True, False),
            Seed(1).generator(),
        )
        fitter = Fitter(integrand, outer.given, 1024, Effort(0, 8), generator)
        poor = dataclasses.replace(fit := fitter.fit(), centre=0 * fit.centre)
        truth = stats.norm.logpdf(outer.given["y"], 0, 5**0.5).sum(axis=(0, 1))
        errors = [
            annealed(fitter, poor, steps, integrand.own_points(outer, generator))[0]
            - truth[:, None]
            for steps in (8, 512)
        ]
    short, long = ((error[:, 1:].mean(), error[:, 0].mean()) for error in errors)
    assert short[0] < 4 * long[0] < 0 < 4 * long[1] < short[1]
    assert special.logsumexp(errors[1][:, 1:]) - np.log(errors[1][:, 1:].size) == pytest.approx(
        0, abs=0.25
    )


@pytest.mark.parametrize(
    ("name", "case"), [("pool", "everything"), ("pool", "future"), ("enumerate", "finite")]
)
def test_a_replicate_is_the_same_alone_and_in_a_stack(name, case):
    own, estimator = experiment(*EXACT[case][:2]), ESTIMATORS[name]
    stacked, alone = (
        [
            (made.lower, made.upper, made.outer_size)
            for seed in Seed(3).stacks(range(2, 8), height)
            for made in replicates(Job(own, estimator, Size(64, 4096), seed))
        ]
        for height in (6, 1)
    )
    np.testing.assert_allclose(stacked, alone, atol=1e-4)
    assert len(set(stacked)) == 6


@pytest.mark.parametrize("estimator", ["nmc", "mlmc", "pool", "adaptive"])
@pytest.mark.parametrize("goal", [{"predict": "normal(a, 0.5)"}, {"targets": ["a + b"]}, {}])
def test_a_design_gives_the_same_replicate_whatever_ran_before(estimator, goal):
    def last_of(*designs):
        problem = line(
            parameters=TWO,
            design={"x": {"low": 0, "high": 4, "size": 2}},
            observations={"y": "normal(a * x + b, 1)"},
            goal=goal,
        )
        for x in designs:
            job = Job(experiment(problem, {"x": x}), ESTIMATORS[estimator], Size(64, 64), Seed(0))
            [made] = replicates(job)
        return made.lower, made.upper

    assert last_of([2, 3, 1], [1]) == last_of([1])


def test_one_replicates_trouble_does_not_promote_anothers_outcomes():
    def promoted_in_the_first(gap_in_the_second):
        seen = []

        def attempt(level, active):
            seen.append(active)
            gap, ones = np.where(active < 200, 0.01, gap_in_the_second), np.ones(len(active))
            return Rung(0 * ones, gap, ones, ones, 30 * ones, 32 * ones)

        climb_ladder(attempt, np.zeros(400), 1, Seed(0, copies=range(2)))
        return seen[1][seen[1] < 200].tolist()

    assert 0 < len(promoted_in_the_first(0.01)) < 100
    assert promoted_in_the_first(5.0) == promoted_in_the_first(0.01)


def test_a_fit_whose_every_start_is_impossible_falls_back_on_the_prior():
    problem = line(
        parameters=TWO, observations={"y": "normal(a * x + b, 1)"}, goal={"targets": ["a > 4.5"]}
    )
    own = experiment(problem, {"x": 1})
    given = {**own.outer(Seed(0), 4).given, LABELS: np.full((1, 1, 4), 7.0)}
    fitter = Fitter(Integrand(own, True, True), given, 4, Effort(1, 2), Seed(0).generator())
    with np.errstate(all="ignore"):
        assert np.exp(fitter.fit().log_share).sum(axis=1) == pytest.approx(1)


def test_a_reading_that_never_varies_does_not_upset_the_variational_fit():
    untaken = {"distribution": "laplace(slope, 1)", "repeats": "0"}
    problem = line(observations={"none": untaken, "y": "normal(slope * x, 1)"})
    estimate = boed.estimate(
        problem, {"x": 1}, estimator="variational", tolerance=0.05, effort=0.01
    )
    assert 0.2 < estimate.interval[0] < math.log(2) / 2 + 0.01


@pytest.mark.parametrize("goal", [{}, {"predict": "normal(slope, 1)"}])
def test_an_experiment_with_one_possible_outcome_teaches_nothing(goal):
    problem = line(observations={"y": "binomial(0, sigmoid(slope))"}, goal=goal)
    estimate = boed.estimate(problem, {"x": 1}, estimator="enumerate", tolerance=0.002)
    assert estimate.converged
    assert estimate.interval[0] == pytest.approx(0, abs=1e-6)


def test_an_exact_sum_keeps_double_precision():
    problem = line(
        parameters={"k": "binomial(4, 0.3)"}, observations={"y": "binomial(3, sigmoid(k * x - 2))"}
    )
    k = np.arange(5)[:, None]
    joint = stats.binom.pmf(k, 4, 0.3) * stats.binom.pmf(np.arange(4), 3, special.expit(k - 2))
    truth = stats.entropy(joint.ravel(), np.outer(joint.sum(1), joint.sum(0)).ravel())
    low, high = boed.estimate(problem, {"x": 1}).interval
    assert low < truth < high < low + 1e-8


def over_seeds(problem, size, count=24):
    own = experiment(problem, {"x": 1})
    made = [replicates(Job(own, POOL, size, Seed(seed)))[0] for seed in range(count)]
    return Summary(POOL, size, tuple(made))


def test_an_outcome_that_a_fresh_pool_misses_leaves_the_upper_bound_finite():
    problem = line(observations={"y": "uniform(slope - 0.02, slope + 0.02)"})
    found, truth = over_seeds(problem, Size(256, 1024)), stats.norm.entropy() - math.log(0.04)
    assert truth - 3 * found.errors[1] < found.upper < truth + 0.2


@pytest.mark.parametrize("goal", [{"targets": ["a"]}, {"predict": "normal(a, 0.3)"}])
def test_averaging_over_rivals_takes_the_noise_from_a_small_eig(goal):
    problem = line(parameters=TWO, observations={"y": "normal(0.1 * a + 0.3 * b, 1)"}, goal=goal)
    share = 0.01 / 1.1 / (1.09 if "predict" in goal else 1)
    found, truth = over_seeds(problem, Size(128, 2048)), -math.log1p(-share) / 2
    assert found.lower - 4 * found.errors[0] < truth < found.upper + 4 * found.errors[1]
    assert found.lowers.std() < math.sqrt(2 * truth / 128) / 4  # what plain terms would give
