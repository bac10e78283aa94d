"""Time and memory of each feature, at a usual size and at ten times that or more."""

import contextlib
import importlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import boed
from benchmarks.common import ROOT, bundled, heading, isolated, row, selected, timed

_FAMILIES = [
    "normal(mu, 0.3)",
    "lognormal(log(mu), 0.2)",
    "student_t(4, mu, 0.3)",
    "laplace(mu, 0.3)",
    "gamma(20, scale=mu / 20)",
    "poisson(5 * mu)",
    "negative_binomial(mean=5 * mu, dispersion=8)",
    "binomial(20, mu / (5 + mu))",
    "beta(30 * mu / (5 + mu), 150 / (5 + mu))",
    "censored(normal(mu, 0.3), low=2)",
    "uniform(mu - 0.5, mu + 0.5)",
]


def growth(readings: int = 12, **changes: Any) -> boed.Problem:
    """Gompertz growth, which nothing was tuned on."""
    scenario = {
        "parameters": {
            "top": "lognormal(2, 0.3)",
            "lag": "gamma(9, rate=3)",
            "speed": "uniform(0.3, 1)",
        },
        "design": {"t": {"low": 0, "high": 12, "size": readings}},
        "model": {"mu": "0.2 + top * exp(-exp(-speed * (t - lag)))"},
        "observations": {"y": _FAMILIES[0]},
        "candidates": {"even": {"t": np.linspace(0, 12, readings)}},
    }
    return boed.define(**(scenario | changes))


def _curve(top: Any, lag: Any, speed: Any, t: Any) -> Any:
    return 0.2 + top * np.exp(-np.exp(-speed * (t - lag)))


class _Likelihood:
    @staticmethod
    def _mean(params: dict, design: dict) -> Any:
        return _curve(*(params[name][:, None] for name in ("top", "lag", "speed")), design["t"])

    def simulate(self, params: dict, design: dict, rng: np.random.Generator) -> Any:
        return rng.normal(self._mean(params, design), 0.3)

    def log_prob(self, y: Any, params: dict, design: dict) -> Any:
        return -np.square((y - self._mean(params, design)) / 0.3).sum(axis=1) / 2


def _regression(count: int) -> boed.Ranking:
    x = np.random.default_rng(0).uniform(-1, 1, (3 * count, count))
    problem = boed.define(
        parameters={"w": {"prior": "normal(0, 1)", "size": count}},
        design={"x": {"low": -1, "high": 1, "size": list(x.shape)}},
        observations={"y": "normal(x @ w + 0.1 * sin(x @ w), 0.5)"},
    )
    return boed.rank(problem, [{"x": x}])


def _with_data(rows: int) -> boed.Ranking:
    t = np.random.default_rng(0).uniform(0, 12, rows)
    y = np.random.default_rng(1).normal(_curve(7, 3, 0.6, t), 0.3)
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(
            path := Path(folder, "data.csv"),
            np.column_stack([t, y]),
            delimiter=",",
            header="t,y",
            comments="",
        )
        return boed.rank(growth(), data=path)


def _with_draws(rows: int) -> boed.Ranking:
    draws = np.exp(
        np.random.default_rng(0).multivariate_normal([2, 1, -0.5], 0.02 * (np.eye(3) + 1), rows)
    )
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(
            path := Path(folder, "fit.csv"),
            draws,
            delimiter=",",
            header="top,lag,speed",
            comments="",
        )
        return boed.rank(growth(parameters={}, prior={"draws": str(path)}))


def _candidates(count: int) -> boed.Ranking:
    return boed.rank(
        growth(4), [{"t": t} for t in np.random.default_rng(0).uniform(0, 12, (count, 4))]
    )


def _ranked(**changes: Any) -> boed.Ranking:
    return boed.rank(growth(**changes))


_ODE = {
    "time": "t",
    "initial": {"size": "top * exp(-exp(speed * lag / 3))"},
    "rates": {"size": "speed * size * (1 - size / top)"},
}

PYTHON: dict[str, Callable[[], boed.Ranking]] = {
    **{
        f"family: {text.split('(')[0]}": partial(_ranked, observations={"y": text})
        for text in _FAMILIES
    },
    "goal: a parameter": partial(_ranked, goal={"targets": ["lag"]}),
    "goal: a formula": partial(_ranked, goal={"targets": ["top * speed"]}),
    "goal: a yes or no": partial(_ranked, goal={"targets": ["lag > 3"]}),
    "goal: a prediction": partial(
        _ranked, goal={"predict": "normal(top * exp(-exp(-speed * (20 - lag))), 0.1)"}
    ),
    "model: ODE": partial(_ranked, ode=_ODE, model={"mu": "size"}),
    "model: function, by draw": partial(
        _ranked, functions={"curve": _curve}, model={"mu": "curve(top, lag, speed, t)"}
    ),
    "model: likelihood": partial(_ranked, observations={}, likelihood=_Likelihood),
    **{f"size: {n} readings": partial(_ranked, readings=n) for n in (15, 150)},
    **{f"size: {n} parameters": partial(_regression, n) for n in (3, 30)},
    **{f"size: {n:,} candidates": partial(_candidates, n) for n in (100, 1000)},
    **{f"size: {n:,} data rows": partial(_with_data, n) for n in (1000, 10_000)},
    **{f"size: {n:,} prior draws": partial(_with_draws, n) for n in (10_000, 100_000)},
    "size: tolerance 0.002": lambda: boed.rank(growth(), tolerance=0.002),
    **{f"search: {n} times": lambda n=n: boed.search(growth(n)) for n in (3, 30)},
}

COMMANDS = {
    "boed --help": ["--help"],
    "boed check": ["check", "scenarios/nonlinear.toml"],
    "boed rank, small, no report": ["rank", "scenarios/nonlinear.toml", "--no-report"],
    "boed rank, small": ["rank", "scenarios/nonlinear.toml"],
    "boed run pharmacokinetics, no report": [
        "run",
        "scenarios/pharmacokinetics.toml",
        "--no-report",
    ],
    "boed run pharmacokinetics": ["run", "scenarios/pharmacokinetics.toml"],
    "boed compare pharmacokinetics": ["compare", "scenarios/pharmacokinetics.toml"],
    "boed study": ["study"],
}


def _summary(case: Callable[[], boed.Ranking]) -> tuple[float, str, bool]:
    importlib.import_module("boed.api")  # imports are timed with the commands
    result, seconds = timed(case)
    return seconds, result.best.plan.estimator, all(estimate.converged for estimate in result)


def _loop(rounds: int, chosen: bool, seed: int) -> tuple[list[float], float]:
    """Seconds a round, and the threshold's 90% range at the end."""
    problem, generator, times = bundled("psychometric"), np.random.default_rng(seed), []
    for turn in range(rounds):
        start = time.perf_counter()
        x = boed.choose(problem, seed=turn)["x"] if chosen else generator.uniform(-3, 0)
        chance = 0.5 + 0.47 * (1 - np.exp(-(10 ** (3.5 * (x + 1.2)))))
        problem = boed.observe(problem, {"x": x}, {"correct": generator.random() < chance})
        times.append(time.perf_counter() - start)
    low, _, high = next(
        value.quantiles for value in boed.check(problem).values if value.name == "alpha"
    )
    return times, high - low


def _busy(top: float, lag: float, speed: float, t: Any) -> Any:
    until = time.process_time() + 0.01
    while time.process_time() < until:
        pass
    return _curve(top, lag, speed, t)


def _workers() -> None:
    heading("A simulator that computes for 10 ms", "Model runs", "Seconds")
    for workers in (1, 2):
        problem = growth(2, functions={"curve": _busy}, model={"mu": "curve(top, lag, speed, t)"})
        result, seconds = timed(partial(boed.rank, problem, workers=workers, max_model_runs=5000))
        row(f"workers={workers}", result.model_runs, seconds)


def _automatic_choice() -> None:
    heading("Scenario", "auto, seconds", "Best single estimator", "Its seconds")
    for name in ("pharmacokinetics", "nonlinear", "delay_discounting", "ab_test", "death_process"):
        problem, times = bundled(name), {}
        for estimator in ("auto", "enumerate", "pool", "adaptive", "grouped", "mlmc"):
            with contextlib.suppress(boed.InputError):  # it does not apply
                design = next(iter(problem.candidates))
                runs = [
                    timed(
                        partial(
                            boed.estimate, problem, design, estimator=estimator, seed=k, effort=0.03
                        )
                    )
                    for k in range(3)
                ]
                if all(estimate.converged for estimate, _ in runs):
                    times[estimator] = float(np.median([seconds for _, seconds in runs]))
        automatic = times.pop("auto", np.inf)
        row(name, automatic, *min(times.items(), key=lambda pair: pair[1], default=("none", "")))


def main(only: list[str], seeds: int = 1) -> None:
    heading("From Python", "Seconds", "Peak MB", "Estimator", "Converged")
    for name in selected(PYTHON, only):
        (seconds, estimator, converged), memory = isolated(partial(_summary, PYTHON[name]))
        row(name, seconds, round(memory), estimator, "yes" if converged else "no")
    heading("Command", "Seconds")
    for name in selected(COMMANDS, only):
        with tempfile.TemporaryDirectory() as out:
            command = [
                sys.executable,
                "-m",
                "boed",
                *COMMANDS[name],
                *["--out", out] * (COMMANDS[name][0] not in ("--help", "check")),
            ]
            row(
                name,
                timed(partial(subprocess.run, command, cwd=ROOT, capture_output=True, check=True))[
                    1
                ],
            )
    if selected(["loop"], only):
        heading(
            "200 psychometric trials",
            "Median seconds a round",
            "Width of the threshold's 90% range",
        )
        for chosen, count in ((True, seeds), (False, 5)):
            runs = [_loop(200, chosen, seed) for seed in range(count)]
            row(
                "chosen" if chosen else "random",
                float(np.median([t for t, _ in runs])),
                ", ".join(f"{w:.3f}" for _, w in runs),
            )
    if selected(["auto"], only):
        _automatic_choice()
    if selected(["workers"], only):
        _workers()
