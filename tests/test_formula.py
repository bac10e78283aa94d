import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from support import line

import boed
from boed.arrays import lift
from boed.formula import Call, Tally, parse

GENERATOR = np.random.default_rng(0)
DRAWS = {
    "a": GENERATOR.random(5),
    "v": GENERATOR.random((5, 3)),
    "m": GENERATOR.random((5, 2, 3)),
    "k": np.array([0.0, 1, 1, 0, 1]),
}
FIXED = {"c": np.array([1.0, 2, 3]), "i": np.array([2, 0]), "kind": np.array("lcms")}


def evaluate(text):
    values = {name: np.moveaxis(value, 0, -1)[..., None, :] for name, value in DRAWS.items()}
    expression = parse(text)
    for node in expression.walk():
        if isinstance(node, Call):
            node.check({})
    with np.errstate(all="ignore"):
        return expression.evaluate(
            values | {name: lift(value) for name, value in FIXED.items()}, Tally()
        )


@pytest.mark.parametrize(
    ("text", "numpy"),
    [
        ("-a^2 + 2^3^2 * a ** -1", "-a**2 + 2**3**2 * a**-1"),
        ("(v - 0.5)^3 / (v - 2)^4", "(v - 0.5)**3 / (v - 2)**4"),
        ("m * c + a", None),
        ("m @ v", None),
        ("c @ v", None),
        ("v @ [[1, 2], [3, 4], [5, a]]", "v @ np.array([[1, 2], [3, 4], [5, a]])"),
        ("[[1, 2], [3, 4]] @ m", "np.array([[1, 2], [3, 4]]) @ m"),
        ("m[1, 2] + m[0][-1]", None),
        ("m[:, 1:]", None),
        ("v[::-1]", None),
        ("v[i]", None),
        ("m[:, i]", None),
        ("v[:, None] * c", None),
        ("m[k]", "m[int(k)]"),
        ("m[:, k]", "m[:, int(k)]"),
        ("c[k + i * 0]", "c[int(k) + i * 0]"),
        ("m[k, i]", "m[int(k), i]"),
        ("v[c > 1]", None),
        ("(v > 0.3 and not v > 0.8) or a < 0.1", "(v > 0.3) & ~(v > 0.8) | (a < 0.1)"),
        ("0.2 < v <= 0.7", "(0.2 < v) & (v <= 0.7)"),
        ("(a > 0) + (a > 0)", "2"),
        ("where(kind == 'lcms', v, -v)", "v"),
        ("minimum(v, a) + maximum(c, 2)", "np.minimum(v, a) + np.maximum(c, 2)"),
        ("sum(m, axis=0)", "m.sum(0)"),
        ("mean(m, axis=-1)", "m.mean(-1)"),
        ("prod(m, axis=None)", "m.prod()"),
        ("max(v) - min(v)", "np.ptp(v)"),
        ("cumsum(m, axis=1)", "m.cumsum(1)"),
        ("diff(v)", "np.diff(v)"),
        (
            "arange(3) + arange(1, 7, 2) + linspace(0, a, 3)",
            "np.arange(3) + np.arange(1, 7, 2) + np.linspace(0, a, 3)",
        ),
        *(
            (f"{name}(v)", f"np.{name}(v)")
            for name in [
                "exp",
                "log",
                "log10",
                "log1p",
                "expm1",
                "sqrt",
                "abs",
                "sin",
                "cos",
                "tan",
                "tanh",
            ]
        ),
        (
            "erf(v) + sigmoid(v) + logit(v) + normal_cdf(v)",
            "special.erf(v) + special.expit(v) + special.logit(v) + special.ndtr(v)",
        ),
    ],
)
def test_a_formula_means_for_each_draw_what_numpy_does(text, numpy):
    found = evaluate(text)
    for draw in range(5):
        names = {
            "np": np,
            "special": special,
            **FIXED,
            **{name: value[draw] for name, value in DRAWS.items()},
        }
        expected = eval(numpy or text, names)
        assert found.shape[:-2] == np.shape(expected)
        np.testing.assert_allclose(found[..., 0, draw % found.shape[-1]], expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max(a, 0)", "maximum"),
        ("sum(m)", "which axis"),
        ("v + [1, 2]", "do not broadcast"),
        ("v[3]", "count from 0"),
        ("v[0.5]", "whole number"),
        ("a[0]", "too many indices"),
        ("expp(a)", "did you mean 'exp'"),
        ("2(a)", r"'\*' missing"),
        ("a +", "cannot read"),
        ("0,5 * a", "decimals"),
        ("kind + 1", "text"),
        ("m @ m", "cannot multiply"),
        ("a.real", "cannot be used"),
        ("__import__('os')", "unknown function"),
        ("arange(1e12)", "past the limit"),
        ("arange(1e5)[:, None] * arange(1e5)", "past the limit"),
        ("(" * 500 + "a" + ")" * 500, "nest"),
        ("a" + "+a" * 300, "nests more"),
        ("1+" * 20_000 + "1", "longer than"),
        ("arange(a)", "does not depend"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_formula_says_why(text, message):
    with pytest.raises(boed.InputError, match=message):
        evaluate(text)


def test_huge_powers_overflow_at_once():
    assert evaluate("9^9^9^9").item() == np.inf


def test_any_word_is_a_name_unless_it_is_called():
    names = ["beta", "gamma", "mean", "lambda", "θ", "µ", "in", "True"]
    problem = line(
        parameters=dict.fromkeys(names, "beta(2, 2)"),
        observations={"y": f"normal(mean([{', '.join(names)}]) * x, 1)"},
    )
    assert sorted(problem.model.parameters) == sorted(names)


WORDS = (
    "a v m k c i kind 0 1 2.5 1e308 'x' None ( ) ( ) [ ] [ ] , , : + - * / ^ @ < == and or not = ."
    " sum where arange linspace diff axis lambda __class__"
)


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=10).map(" ".join) | st.text(max_size=12))
def test_any_text_gives_an_array_or_a_clear_error(text):
    try:
        if parse(text).names <= {*DRAWS, *FIXED}:
            assert isinstance(evaluate(text), np.ndarray)
    except boed.InputError as error:
        assert str(error)


def _calls(parts):
    forms = [
        "({} + {})",
        "{}[{}]",
        "{}[{}:]",
        "{}[:, {}]",
        "({} @ {})",
        "[{}, {}]",
        "sum({}, axis={})",
        "where({}, {}, 1)",
        "({} == {})",
        "arange({}, {})",
        "linspace(0, {}, {})",
        "diff({}) * {}",
        "min({}[{}:])",
    ]
    return st.builds(str.format, st.sampled_from(forms), parts, parts)


@settings(max_examples=1500)
@given(
    st.recursive(
        st.sampled_from([*DRAWS, *FIXED, "0", "1", "(-1)", "1e308", "(0/0)", "'x'"]),
        _calls,
        max_leaves=5,
    )
)
def test_any_well_formed_formula_gives_an_array_or_a_clear_error(text):
    try:
        assert evaluate(text).ndim >= 2
    except boed.InputError as error:
        assert str(error)
