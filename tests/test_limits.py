"""Input past a limit is refused with a clear message, in bounded memory."""

import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from support import LINE, experiment, line, written

from boed import limits
from boed.estimators import named
from boed.estimators.base import Size
from boed.estimators.replicate import Job, replicates
from boed.sampling import Seed

# Runs each command of a JSON list in one process, and prints their statuses and messages.
CAPPED = """
import contextlib, json, os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each thread reserves address space
with contextlib.suppress(ImportError, ValueError):  # not every platform has such a cap
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30, 2 * 2**30))
from typer.testing import CliRunner
from boed.cli.commands import app
results = [CliRunner().invoke(app, arguments) for arguments in json.load(sys.stdin)]
print(json.dumps([(done.exit_code, done.stderr or repr(done.exception)) for done in results]))
"""

BASE = LINE.split("[candidates]")[0]
OUTER = "arange(1e6)[:, None] * arange(1e6)"
ARRAY = "limit of 1,000,000 elements and 8 dimensions"


def formula(text):
    return f'{BASE}[model]\nm = "{text}"'


def goal(entry):
    return f"{BASE}[goal]\n{entry}"


def constant(value):
    return f"{BASE}[constants]\nc = {value}"


def column(file):
    return constant(f'{{ file = "{file}", column = "c" }}')


def parameters(size):
    return BASE.replace('"normal(0, 1)"', f'{{ prior = "normal(0, 1)", size = {size} }}')


def design(size):
    return BASE.replace("high = 4", f"high = 4, size = {size}")


def terms(term, count):
    return formula("+".join([term] * count))


# Each scenario, with the key and the cause that its message must give.
PAST = {
    "characters": (formula("1".ljust(limits.FORMULA_CHARACTERS + 1)), "model.m", "20,000"),
    "depth": (terms("1", limits.FORMULA_DEPTH + 1), "model.m", "200 operations"),
    "great_depth": (formula("1^" * 9000 + "1"), "model.m", "200 operations"),
    "range": (formula(f"arange({limits.ARRAY_ELEMENTS + 1})"), "model.m", ARRAY),
    "huge_range": (formula("arange(1e12)"), "model.m", ARRAY),
    "all_arrays": (terms("arange(1e6)", 11), "model.m", "20,000,000"),
    "power": (formula("9^9^9^9").replace("* x", "* m"), "model.m", "infinite"),
    "integer": (constant("0x" + "f" * 5000), "constants.c", "too large"),
    "dimensions": (constant("[" * 9 + "1" + "]" * 9), "constants.c", ARRAY),
    "many_dimensions": (constant("[" * 99 + "1" + "]" * 99), "constants.c", "8 dimensions"),
    "in_a_reading": (BASE.replace("* x", f"* {OUTER}"), "observations.y", ARRAY),
    "in_an_unused_formula": (formula(OUTER), "model.m", ARRAY),
    "in_a_constraint": (goal(f'constraints = ["x < {OUTER}"]'), "goal.constraints[0]", ARRAY),
    "in_the_cost": (goal(f'cost = "sum({OUTER}, axis=None)"'), "goal.cost", ARRAY),
    "in_a_target": (goal(f'targets = ["slope * {OUTER}"]'), "goal.targets", ARRAY),
    "targets": (goal('targets = ["slope * arange(10001)"]'), "goal.targets", "10,000"),
    "in_making_a_target": (
        goal('targets = ["sum(slope * arange(1e6))"]'),
        "goal.targets",
        "10,000",
    ),
    "new_axes": (formula("arange(2)[" + "None, " * 99 + ":]"), "model.m", "8 dimensions"),
    "parameters": (parameters(limits.PARAMETER_ELEMENTS + 1), "parameters.slope", "2,000"),
    "huge_parameter": (parameters(10**12), "parameters.slope", ARRAY),
    "draws": (
        BASE.replace("* x", "* sum(b)") + '[prior]\ndraws = "fit.csv"',
        "prior.draws",
        "2,000",
    ),
    "design": (design(limits.DESIGN_ELEMENTS + 1), "design.x", "10,000"),
    "design_dimensions": (design([1] * 9), "design.x", "8 dimensions"),
    "readings": (BASE.replace("* x", "* arange(100001)"), "observations.y", "100,000"),
    "candidates": (
        LINE + "".join(f"c{k}={{x=1}}\n" for k in range(limits.CANDIDATES - 1)),
        "candidates",
        "100,000",
    ),
}
WITHIN = {
    "longest": formula("1".ljust(limits.FORMULA_CHARACTERS)),
    "deepest": terms("1", limits.FORMULA_DEPTH),
    "largest_array": formula(f"slope * arange({limits.ARRAY_ELEMENTS})"),
    "most_parameters": parameters(limits.PARAMETER_ELEMENTS),
    "largest_design": design(limits.DESIGN_ELEMENTS),
}
# Each command, with the start of its message.
FILES = {
    "scenario": ("check huge.toml", "huge.toml: larger than the limit of 5 MB"),
    "table": ("check huge_table.toml", "huge.csv: larger than the limit of 100 MB"),
    "result": ("report huge.json", "huge.json: larger than the limit of 500 MB"),
    "rows": ("check long_table.toml", "long.csv: more than 1,000,000 rows"),
    "listed": ("check longest.toml --candidates listed.csv", "listed.csv: expected between 1 and"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    scenarios = {name: case[0] for name, case in PAST.items()} | WITHIN
    names = [f"b[{k}]" for k in range(limits.PARAMETER_ELEMENTS + 1)]
    written(
        folder,
        **{f"{name}_toml": text for name, text in scenarios.items()},
        huge_table_toml=column("huge.csv"),
        long_table_toml=column("long.csv"),
        long_csv="c" + ",d" * 24 + "\n" + ("10" + ",10" * 24 + "\n") * (limits.TABLE_ROWS + 1),
        fit_csv="\n".join(",".join(row) for row in [names, *([k] * len(names) for k in "1234")]),
        listed_csv="x\n" + "1\n" * (limits.CANDIDATES + 1),
    )
    sizes = {"toml": limits.SCENARIO_BYTES, "csv": limits.TABLE_BYTES, "json": limits.RESULT_BYTES}
    for suffix, size in sizes.items():
        with (folder / f"huge.{suffix}").open("wb") as file:
            file.truncate(size + 1)
    commands = {name: ["check", f"{name}.toml"] for name in scenarios}
    commands |= {name: command.split() for name, (command, _) in FILES.items()}
    done = subprocess.run(
        [sys.executable, "-c", CAPPED],
        input=json.dumps(list(commands.values())),
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=300,
    )
    for path in folder.iterdir():  # pytest keeps its last few folders, and these are large
        path.unlink()
    assert done.returncode == 0, done.stderr
    return dict(zip(commands, json.loads(done.stdout), strict=True))


def error_in(message):
    """What follows "Error: ". On a slow machine, lines of progress come before it."""
    return message.partition("Error: ")[2]


@pytest.mark.parametrize("name", PAST)
def test_a_scenario_past_a_limit_is_refused_by_file_key_and_cause(outcomes, name):
    (status, message), (_, key, cause) = outcomes[name], PAST[name]
    assert status == 2, message
    assert error_in(message).startswith(f"{name}.toml: {key}: "), message
    assert cause in message


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit_is_refused(outcomes, name):
    status, message = outcomes[name]
    assert status == 2, message
    assert error_in(message).startswith(FILES[name][1]), message


@pytest.mark.parametrize("name", WITHIN)
def test_a_scenario_at_a_limit_is_accepted(outcomes, name):
    status, message = outcomes[name]
    assert status == 0, message


@pytest.mark.parametrize(
    ("name", "parameters", "readings", "size"),
    [
        ("variational", 2000, 1, Size(64, 4096)),
        ("pool", 1, 100_000, Size(128, 32)),
        ("laplace", 600, 1, Size(24, 1)),
    ],
)
def test_a_large_model_is_bounded_in_modest_memory(name, parameters, readings, size):
    problem = line(
        parameters={"b": {"prior": "normal(0, 1)", "size": parameters}},
        observations={"y": f"normal(b * x * linspace(1, 1, {readings}), 1)"},
    )
    trial, estimator = experiment(problem, {"x": 1}), named(name)
    tracemalloc.start()
    try:
        (made,) = replicates(Job(trial, estimator, estimator.within(trial, size, np.inf), Seed(0)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    truth = parameters * np.log1p(readings) / 2
    assert made.lower < truth < made.upper
    assert name != "laplace" or made.value == pytest.approx(truth)
    assert peak < 250 * 2**20
