"""The grouped estimator on hierarchical models whose EIG is known."""

import math

import numpy as np
import pytest
from scipy import integrate, stats
from support import assert_holds, bundled, experiment, gaussian_eig, known

import boed
from boed.analysis.learning import what_is_learned
from boed.estimators import GROUPED
from boed.estimators.base import Size
from boed.evidence.accuracy import loosened
from boed.evidence.integrand import Integrand, Points
from boed.evidence.stand_in import StandIn
from boed.sampling import Seed

TIMES = np.array([0.5, 3])


def decaying_subjects(noise="lognormal(log(level), 0.1)"):
    """The log of each reading is linear in normal parameters."""
    return boed.define(
        parameters={
            "typical": "normal(0.5, 0.1)",
            "rate": {"prior": "normal(typical, 0.05)", "size": [10, 1]},
            "start": {"prior": "lognormal(0, 0.3)", "size": [10, 1]},
        },
        design={"t": {"low": 0, "high": 5, "size": 2}},
        ode={"time": "t", "initial": {"level": "start"}, "rates": {"level": "-rate * level"}},
        observations={"y": noise},
        goal={"targets": ["typical"]},
    )


def test_subjects_under_an_ode():
    subject = 0.05**2 * np.outer(TIMES, TIMES) + 0.3**2 + 0.1**2 * np.eye(2)
    truth = gaussian_eig(0.1 * math.sqrt(10 * TIMES @ np.linalg.solve(subject, TIMES)))
    estimate = boed.estimate(decaying_subjects(), {"t": TIMES}, tolerance=0.08)
    assert estimate.plan.estimator == "grouped"
    assert_holds(estimate, truth)


def test_an_unknown_spread():
    problem, answers = known("funnel_spread")
    estimate = boed.estimate(problem, "only", estimator="grouped", tolerance=0.06)
    assert_holds(estimate, answers["only"])


@pytest.mark.parametrize("target", ["first + second", "subject[0]"])
def test_a_target_that_is_no_plain_shared_parameter(target):
    problem = boed.define(
        parameters={
            "first": "normal(0, 1)",
            "second": "normal(0, 1)",
            "subject": {"prior": "normal(first + second * linspace(0, 2, 6), 1)", "size": 6},
        },
        design={"sd": {"low": 0.1, "high": 1}},
        observations={"y": "normal(subject, sd)"},
        goal={"targets": [target]},
    )
    loading = np.column_stack([np.ones(6), np.linspace(0, 2, 6), np.eye(6)])
    goal = loading[0] if target == "subject[0]" else np.array([1, 1, 0, 0, 0, 0, 0, 0])
    posterior = np.linalg.inv(np.eye(8) + loading.T @ loading / 0.5**2)
    estimate = boed.estimate(problem, {"sd": 0.5}, estimator="grouped", tolerance=0.06)
    assert_holds(estimate, math.log(goal @ goal / (goal @ posterior @ goal)) / 2)


def test_a_report_has_the_posterior_width_of_the_population():
    problem, answers = known("random_effects")
    ranking = boed.rank(
        problem, {"early": problem.candidates["early"]}, estimator="grouped", tolerance=0.1
    )
    own = experiment(problem, "early")
    with problem.working():
        learned = what_is_learned(own, ranking.best, Seed(0))["learned"][0]
    assert learned.width == pytest.approx(3.29 * math.exp(-answers["early"]), rel=0.04)


def test_a_shared_switch():
    problem = boed.define(
        parameters={
            "shifted": "bernoulli(0.5)",
            "centre": "normal(shifted, 0.5)",
            "subject": {"prior": "normal(centre, 1)", "size": 6},
        },
        design={"sd": {"low": 0.1, "high": 1}},
        observations={"y": "normal(subject, sd)"},
        goal={"targets": ["shifted"]},
    )
    mean = stats.norm(0, math.sqrt(0.5**2 + (1 + 0.5**2) / 6))

    def information(x):
        return mean.pdf(x) * np.log(2 * mean.pdf(x) / (mean.pdf(x) + mean.pdf(x - 1)))

    estimate = boed.estimate(problem, {"sd": 0.5}, estimator="grouped", tolerance=0.04)
    assert_holds(estimate, integrate.quad(information, -6, 6)[0])


def test_most_outcomes_of_a_nonlinear_population_are_bounded_closely():
    own = experiment(bundled("population_pk"), "usual")
    with own.problem.working():
        bounds = GROUPED.terms(loosened(own), Size(16, 32), Seed(0)).bounds
    assert np.median(np.abs(bounds.upper - bounds.lower)) < 0.1


def test_the_stand_in_follows_the_solver_near_its_origin():
    own = experiment(bundled("population_pk"), "usual")
    with own.problem.working():
        outer, exact = own.outer(Seed(0), 32, widen=False), Integrand(own, True, False)
        stand_in, origin = StandIn.of(exact, 12), Points(outer.draws.z, outer.draws.state)
        given = outer.given | stand_in.fitted(origin, outer.given)
        moved, _ = exact.place(Points(origin.u + 0.2, origin.state), given)
        rough, solved = (each.scope(moved, given)["conc"] for each in (stand_in, exact))
        change = solved / own.scope(outer.draws)["conc"] - 1
    assert np.median(np.abs(rough / solved - 1)) < 0.01 * np.median(np.abs(change))


@pytest.mark.parametrize(
    ("noise", "loose"),
    [
        ("lognormal(log(level), 0.1)", True),
        ("normal(level, 1e-7)", False),
        ("uniform(level - 0.1, level + 0.1)", False),
    ],
)
def test_the_solver_is_loosened_only_where_the_noise_hides_its_error(noise, loose):
    own = experiment(decaying_subjects(noise), {"t": TIMES})
    with own.problem.working():
        assert (loosened(own).ode_tolerance > own.ode_tolerance) == loose


def test_subjects_with_their_own_counts_of_readings_and_an_unknown_noise():
    def estimated(observations, estimator):
        problem = boed.define(
            parameters={
                "typical": "normal(0, 1)",
                "noise": "lognormal(0, 0.3)",
                "subject": {"prior": "normal(typical, 1)", "size": 4},
            },
            design={"x": {"low": 0, "high": 1}},
            observations={"y": observations},
            goal={"targets": ["typical"]},
        )
        return boed.estimate(problem, {"x": 1}, estimator=estimator, tolerance=0.1)

    counted = {"distribution": "normal(subject, noise)", "repeats": "[1, 2, 0, 3]"}
    listed = estimated("normal(subject[[0, 1, 1, 3, 3, 3]], noise)", "adaptive")
    assert_holds(estimated(counted, "grouped"), listed.eig, np.ptp(listed.interval) / 2)
