import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import LINE, ROOT, line, written

import boed
from boed.scenario.schema import Scenario

UNFIT = "[1, 2] * [1, 2, 3]"


@pytest.mark.parametrize(
    ("old", "new", "parts"),
    [
        ("[design]", "[desing]", ["desing", "did you mean 'design'"]),
        ("high", "hihg", ["design.x.hihg", "did you mean 'high'"]),
        ("slope * x", "slop * x", ["observations.y", "unknown name 'slop'", "'slope'"]),
        ("normal(0, 1)", "normal(0, -1)", ["parameters.slope", "sd must be positive", "-1"]),
        ("normal(0, 1)", "gaussian(0, 1)", ["parameters.slope", "unknown distribution"]),
        ("normal(0, 1)", "normal(x, 1)", ["parameters.slope", "design variable 'x'"]),
        ("x, 1)", "x, slope)", ["observations.y", "sd must be positive", "slope = -"]),
        (
            '"normal(slope * x, 1)"',
            '"normal(mu, 1)"\n[model]\nmu = "2 * root"\nroot = "sqrt(slope) * x"',
            ["model.root", "NaN", "slope = -", "x = "],
        ),
        ("[design]", '[model]\na = "b"\nb = "a"\n[design]', ["model.", "cycle"]),
        ("slope * x", "[1, 2] * slope * [x, x, x]", ["observations.y", "[2] and [3]"]),
        ("{ x = 1 }", "{ x = [1, 2] }", ["candidates.near.x", "single value"]),
        ("{ x = 1 }", "{ X = 1 }", ["candidates.near", "did you mean 'x'"]),
        ("low = 0", "low = 5", ["design.x", "low cannot exceed high"]),
        ("low = 0", "low = 0,5", ["not valid TOML", "line 6"]),
        ("[design]", "[constants]\nslope = 2\n[design]", ["already defined"]),
        (
            "[design]",
            '[goal]\ntargets = ["slopes"]\n[design]',
            ["goal.targets", "did you mean 'slope'"],
        ),
        (
            "[design]",
            '[goal]\nconstraints = ["slope < x"]\n[design]',
            ["goal.constraints[0]", "parameter 'slope'"],
        ),
        ("[design]", '[goal]\nconstraints = ["x + 1"]\n[design]', ["must be a comparison"]),
        (
            '"normal(slope * x, 1)"',
            '{ distribution = "normal(slope, 1)", repeats = "x / 2" }',
            ["observations.y.repeats", "whole"],
        ),
        (
            '"normal(0, 1)"',
            '{ prior = "normal(0, 1)", size = 100000 }',
            ["parameters.slope", "2,000"],
        ),
        (
            "[design]",
            "[constants]\nc = " + "[" * 5000 + "]" * 5000 + "\n[design]",
            ["nests too deeply"],
        ),
        (
            "[design]",
            '[variants.wide]\nslop = "normal(0, 2)"\n[design]',
            ["variants.wide", "did you mean 'slope'"],
        ),
    ],
    ids=lambda value: str(value)[:25],
)
def test_bad_input_names_the_file_the_key_and_the_cause(tmp_path, old, new, parts):
    path = written(tmp_path, bad_toml=LINE.replace(old, new))
    with pytest.raises(boed.InputError) as caught:
        boed.rank(boed.load(path))
    for part in ["bad.toml", *parts]:
        assert part in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_from_windows_editors_load(tmp_path, encoding):
    title = "Größe in µm – café"
    text = LINE.replace("A line", title).replace("\n", "\r\n")
    assert boed.load(written(tmp_path, line_toml=text.encode(encoding))).title == title


@pytest.mark.parametrize(
    ("section", "key"),
    [
        ({"model": {"unused": UNFIT}}, "model.unused"),
        ({"goal": {"constraints": [f"x < {UNFIT}"]}}, "goal.constraints[0]"),
        ({"goal": {"cost": f"sum({UNFIT})"}}, "goal.cost"),
        ({"goal": {"targets": [f"slope * {UNFIT}"]}}, "goal.targets"),
    ],
)
def test_shapes_are_checked_in_formulas_that_no_reading_uses(section, key):
    with pytest.raises(boed.InputError, match="do not broadcast") as caught:
        boed.check(line(**section))
    assert caught.value.key == key


def test_python_and_a_file_describe_the_same_problem(tmp_path):
    from_file = boed.estimate(boed.load(written(tmp_path, line_toml=LINE)), {"x": 2})
    assert boed.estimate(line(), {"x": np.float64(2)}) == from_file


def test_a_model_undefined_only_far_in_the_tail_still_runs():
    problem = line(
        parameters={"slope": "normal(5.3, 1)"}, observations={"y": "normal(sqrt(slope)^2 * x, 1)"}
    )
    assert boed.estimate(problem, {"x": 1}, tolerance=0.001).eig == pytest.approx(
        np.log(2) / 2, abs=0.002
    )


def test_the_published_schema_is_the_models_own():
    assert (
        json.loads((ROOT / "docs" / "scenario.schema.json").read_text())
        == Scenario.model_json_schema()
    )


PLACES = [
    ("title",),
    ("constants", "c"),
    ("parameters", "slope"),
    ("parameters", "w", "size"),
    ("design", "x"),
    ("design", "x", "low"),
    ("design", "x", "size"),
    ("design", "x", "step"),
    ("design", "x", "total"),
    ("design", "x", "min_gap"),
    ("design", "k", "choices"),
    ("model", "mu"),
    ("observations", "y", "repeats"),
    ("observations", "y", "distribution"),
    ("goal", "targets"),
    ("goal", "predict"),
    ("goal", "cost"),
    ("goal", "constraints"),
    ("candidates", "one", "x"),
    ("candidates", "one", "k"),
    ("ode",),
    ("functions", "f"),
    ("prior", "draws"),
    ("variants", "v"),
]
TEXTS = [
    "",
    "x",
    "k",
    "w",
    "w[5]",
    "w[0]",
    "w[2:]",
    "mu",
    "y",
    "slope",
    "x < 1",
    "k == 1",
    "[]",
    "'a'",
    "normal(w, c)",
    "poisson(w)",
    "normal(0, [1, 2, 3])",
    "categorical(slope)",
    "dirichlet(1)",
    "mvnormal(w, 1)",
    "multinomial(2, 0.5)",
    "truncated(normal(0, 1), low=2, high=1)",
    "binomial(1e300, 0.5)",
    "a.py:f",
    "normal(w[2:], 1)",
]
LEAVES = st.sampled_from(
    [*TEXTS, 0, 1, -1, 2, 0.5, 10**30, 1e308, float("nan"), float("inf"), True]
)
VALUES = st.recursive(
    LEAVES,
    lambda items: (
        st.lists(items, max_size=3)
        | st.dictionaries(st.sampled_from(["low", "prior", "file", "c"]), items, max_size=2)
    ),
    max_leaves=4,
)


@settings(max_examples=700)
@given(st.sampled_from(PLACES), VALUES)
def test_any_value_anywhere_is_accepted_or_refused_clearly(place, value):
    sections = {
        "constants": {"c": 1},
        "parameters": {"slope": "normal(0, 1)", "w": {"prior": "normal(0, 1)", "size": 2}},
        "design": {"x": {"low": 0, "high": 4, "size": 2}, "k": {"choices": ["a", "b"]}},
        "model": {"mu": "slope * x * c"},
        "observations": {"y": {"distribution": "normal(mu + w, 1)"}},
        "candidates": {"one": {"x": [1, 2], "k": "a"}},
    }
    table = sections
    for key in place[:-1]:
        table = table.setdefault(key, {})
    table[place[-1]] = value
    try:
        assert boed.check(boed.define(**sections)).values
    except boed.InputError as error:
        assert str(error)
