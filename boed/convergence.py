"""The experiments of the nested Monte Carlo papers, by simulation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from boed.bundled import bundled_path
from boed.errors import RunError
from boed.estimators import ENUMERATE, NMC
from boed.estimators.base import Estimator, Size
from boed.estimators.replicate import Job
from boed.evidence.experiment import Experiment
from boed.evidence.preparation import prepare
from boed.execution.runner import Runner
from boed.nested import Level, NestedEstimate, allocate, examples, expectation
from boed.results import Series
from boed.sampling import Seed
from boed.scenario.loader import load_scenario

PITFALLS = "Rainforth, Cornish, Yang and Wood (2016), On the Pitfalls of Nested Monte Carlo"
NESTING = "Rainforth, Cornish, Yang, Warrington and Wood (2018), On Nesting Monte Carlo Estimators"

_REPEATS = 16
_LARGEST = 2**24


@dataclass(frozen=True)
class _Trial:
    name: str
    experiment: str
    levels: Sequence[Level]
    exact: float
    sizes: Callable[[float], tuple[int, ...]]
    positions: Sequence[float]
    expected: float | None
    claim: str
    source: str
    axis: str = "budget"


def _trials(largest: int) -> list[_Trial]:
    ladder = [largest / 2**k for k in range(7, -1, -1)]
    analytic = examples.ANALYTIC, examples.ANALYTIC_VALUE
    twice = examples.TWICE_NESTED, examples.TWICE_NESTED_VALUE
    regimes, total = "One level of nesting", largest // 8
    return [
        _Trial(
            "fixed M",
            regimes,
            *analytic,
            lambda t: (int(t // 16), 16),
            ladder,
            0,
            "At a fixed M (here 16) the estimate converges to a wrong value.",
            PITFALLS,
        ),
        _Trial(
            "M proportional to N",
            regimes,
            *analytic,
            lambda t: allocate(t, [False], "equal"),
            ladder,
            -1 / 2,
            "With M proportional to N the mean squared error is O(T^-1/2).",
            PITFALLS,
        ),
        _Trial(
            "N proportional to M^2",
            regimes,
            *analytic,
            lambda t: allocate(t, [False]),
            ladder,
            -2 / 3,
            "For a smooth f, N proportional to M^2 gives O(T^-2/3).",
            NESTING,
        ),
        _Trial(
            "linear collapse",
            regimes,
            examples.LINEAR,
            examples.LINEAR_VALUE,
            lambda t: allocate(t, [True]),
            [t / 4 for t in ladder],
            -1,
            "If f is linear the nest collapses to one expectation, with error O(1/T).",
            PITFALLS,
        ),
        _Trial(
            "split of a fixed budget",
            "The split of a fixed budget",
            *analytic,
            lambda m: (int(total // m), int(m)),
            [4**k for k in range(1, 9) if 4**k <= total // 8],
            None,
            "Too few inner draws leave bias, and too many leave noise: the error is O(1/N +"
            " 1/M^2).",
            NESTING,
            "inner draws",
        ),
        _Trial(
            "two levels, equal sizes",
            "Two levels of nesting",
            *twice,
            lambda t: allocate(t, [False] * 2, "equal"),
            ladder,
            -1 / 3,
            "Each level slows the rate: equal sizes are conjectured to give O(T^-1/3) at two"
            " levels.",
            PITFALLS,
        ),
        _Trial(
            "two levels, N proportional to M^2",
            "Two levels of nesting",
            *twice,
            lambda t: allocate(t, [False] * 2),
            ladder,
            -1 / 2,
            "For smooth functions, an outer size that is the square of the others gives O(T^-1/2).",
            NESTING,
        ),
        _Trial(
            "bias against M",
            "The sign and size of the bias",
            *analytic,
            lambda m: (total // 256, int(m)),
            [2**k for k in range(3, 9)],
            -2,
            "No general nested scheme is unbiased. The log is concave, so this bias is negative,"
            " and it falls as 1/M.",
            f"{PITFALLS}; the rate is from {NESTING}",
            "inner draws",
        ),
    ]


def _repeat(task: tuple[Sequence[Level], tuple[int, ...], Seed]) -> NestedEstimate:
    levels, sizes, seed = task
    return expectation(levels, sizes=sizes, seed=seed)


def _series(
    positions: Sequence[float],
    runs: list[tuple[float, float, float]],
    exact: float,
    **described: Any,
) -> Series:
    """`runs` holds, for each position, the mean estimate, the variance of one, and their count.

    Squared error is taken as variance plus squared bias, which is far steadier than a mean of
    a few squared errors.
    """
    means, variances, counts = np.array(runs).T
    errors = variances + np.maximum((means - exact) ** 2 - variances / counts, 0)
    fit, best = scipy.stats.linregress(np.log(positions), np.log(errors)), errors.argmin()
    return Series(
        slope=fit.slope,
        slope_se=fit.stderr,
        exact=exact,
        estimate=means[best],
        estimate_se=math.sqrt(variances[best] / counts[best]),
        budgets=list(positions),
        errors=errors.tolist(),
        biases=(means - exact).tolist(),
        **described,
    )


def _run_trial(trial: _Trial, runner: Runner, seed: Seed) -> Series:
    ladder = [trial.sizes(position) for position in trial.positions]
    budgets = [math.prod(sizes) for sizes in ladder]
    tasks = [
        (trial.levels, sizes, seed.spawn(*sizes, k)) for k in range(_REPEATS) for sizes in ladder
    ]
    found = runner.map(_repeat, tasks, 15.0 * _REPEATS * sum(budgets))
    runs: list[tuple[float, float, float]] = []
    for rung in range(len(ladder)):
        repeats = found[rung :: len(ladder)]
        mean, variance = np.mean([e.value for e in repeats]), np.mean([e.se**2 for e in repeats])
        runs.append((float(mean), float(variance), _REPEATS))
    keys = "name", "experiment", "expected", "claim", "source", "axis"
    described = {key: getattr(trial, key) for key in keys}
    positions = budgets if trial.axis == "budget" else trial.positions
    return _series(positions, runs, trial.exact, **described)


def _delay_discounting(runner: Runner, seed: Seed, largest: int) -> list[Series]:
    problem = load_scenario(bundled_path("delay_discounting"))
    design = problem.candidates["seventy"]
    with problem.working():
        experiment = Experiment(prepare(problem, design), design)

    def measured(estimator: Estimator, size: Size, count: int) -> tuple[float, float, float]:
        jobs = [
            Job(experiment, estimator, size, seed.spawn(estimator.name, size.n_outer, k))
            for k in range(count)
        ]
        work = count * estimator.cost(experiment, size)
        results = [result for made in runner.replicates(jobs, work) for result in made]
        if len(results) < count:
            raise RunError("the study was stopped before it finished")
        values = np.array(
            [result.upper if result.value is None else result.value for result in results]
        )
        return values.mean(), values.var(ddof=1), count

    exact = measured(ENUMERATE, Size(2**18, 2**18), 8)[0]
    nested = [Size(4**k, 2**k) for k in range(3, 9) if 8**k <= max(largest // 8, 8**5)]
    summed = [Size(4**k, 4**k) for k in range(3, 8)]
    title = "EIG of delay discounting"
    return [
        _series(
            [s.n_outer * s.n_inner for s in nested],
            [measured(NMC, s, 64) for s in nested],
            exact,
            name="delay discounting, nested",
            experiment=title,
            expected=-2 / 3,
            claim="The EIG is such a nest: the expectation of the log of an expectation.",
            source=f"{PITFALLS}; the rate is from {NESTING}",
        ),
        _series(
            [2 * s.n_inner for s in summed],
            [measured(ENUMERATE, s, 64) for s in summed],
            exact,
            name="delay discounting, enumerated",
            experiment=title,
            expected=-1,
            claim=(
                "Summing over finitely many outcomes restores O(1/T). The Sobol points used here do"
                " better still."
            ),
            source=NESTING,
        ),
    ]


def run_study(runner: Runner, seed: Seed) -> list[Series]:
    settings = runner.settings
    scale = settings.effort * min((settings.max_seconds or 90) / 90, 1)
    largest = max(2 ** int(math.log2(_LARGEST * scale)), 2**16)
    trials, series = _trials(largest), []
    for done, trial in enumerate(trials):
        runner.tell("Simulating", done, len(trials) + 1)
        series.append(_run_trial(trial, runner, seed.spawn(trial.name)))
    runner.deadline = math.inf  # the clock has set the sizes; a study cut short has no slopes
    series += _delay_discounting(runner, seed.spawn("delay discounting"), largest)
    runner.tell("Simulating", len(trials) + 1, len(trials) + 1)
    return series
