import dataclasses
import math
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from support import ROOT, line

import boed
from boed.analysis import learning
from boed.estimators import POOL
from boed.output.wording import Unit

WIDTH = 2 * stats.norm.ppf(0.95)


@pytest.mark.parametrize("estimator", ["pool", "adaptive"])
def test_expected_ranges_match_the_closed_form(estimator):
    problem = line(
        parameters={"a": "normal(10, 2)", "b": "normal(0, 1)"},
        observations={"y": "normal([a, a + b * x], 1)"},
    )
    learned = boed.rank(problem, [{"x": 2}], estimator=estimator).analysed().analysis.learned
    loading = np.array([[1, 0], [1, 2]])
    after = np.sqrt(np.diag(np.linalg.inv(np.diag([0.25, 1]) + loading.T @ loading)))
    assert [np.ptp(each.before) for each in learned] == pytest.approx([2 * WIDTH, WIDTH], rel=0.01)
    assert [each.width for each in learned] == pytest.approx(WIDTH * after, rel=0.03)
    assert [np.ptp(each.after) for each in learned] == pytest.approx(WIDTH * after, rel=0.04)


def test_the_chance_of_picking_the_right_model():
    problem = line(
        parameters={"form": "bernoulli(0.5)", "b": "normal(0, 1)"},
        observations={"y": "normal(form * x + b, 1)"},
        goal={"targets": ["form"]},
    )
    (found,) = boed.rank(problem, [{"x": 2}]).analysed().analysis.identified
    assert (found.before, found.after) == pytest.approx((0.5, stats.norm.cdf(0.5**0.5)), abs=0.02)


def analysis_of(problem, x=2, **options):
    return boed.rank(problem, [{"x": x}], **options).analysed().analysis


@pytest.mark.parametrize("estimator", ["pool", "adaptive"])
def test_a_parameter_that_no_reading_uses_keeps_its_width(estimator):
    problem = line(parameters={"slope": "normal(0, 1)", "unused": "normal(0, 3)"})
    widths = {each.name: each.width for each in analysis_of(problem, estimator=estimator).learned}
    assert widths == pytest.approx({"slope": WIDTH / 5**0.5, "unused": 3 * WIDTH}, rel=0.04)


def test_a_posterior_too_sharp_for_the_pool_is_fitted():
    problem = line(
        parameters={"w": {"prior": "normal(0, 1)", "size": 6}},
        observations={"y": "normal(w, 0.1 * x)"},
        goal={"targets": ["w[0]"]},
    )
    ranking = boed.rank(problem, [{"x": 1}])
    plan = ranking.best.plan.model_copy(update={"estimator": "pool"})
    best = ranking.best.model_copy(update={"plan": plan})
    (found,) = ranking.model_copy(update={"designs": [best]}).analysed().analysis.learned
    assert found.width == pytest.approx(WIDTH / 101**0.5, rel=0.04)


@pytest.mark.parametrize(
    ("scale", "size", "cause"),
    [(0.5, 500, "was true"), (3, 500, "was true"), (1, 3, "effective draws")],
)
def test_posteriors_that_fail_a_check_give_a_note_and_no_figure(monkeypatch, scale, size, cause):
    def spoiled(*arguments, attempts=learning.attempts):
        found = next(attempts(*arguments))
        centre = found.draws.z.mean(axis=1, keepdims=True)
        draws = dataclasses.replace(found.draws, z=centre + scale * (found.draws.z - centre))
        yield dataclasses.replace(found, draws=draws, sizes=np.full(len(found.sizes), size))

    monkeypatch.setattr(learning, "attempts", spoiled)
    analysis = analysis_of(line())
    assert not analysis.learned
    assert cause in analysis.notes[0]


def test_formulas_and_not_draws_say_what_is_discrete():
    problem = line(
        parameters={"slope": "normal(0, 1)", "count": "poisson(30)"},
        model={"sign": "where(slope > 0, 1, -1)", "excess": "maximum(slope - 5, 0)"},
        observations={"y": "normal([slope * x, count], 1)"},
        goal={"targets": ["slope", "count", "sign", "excess"]},
    )
    analysis = analysis_of(problem, tolerance=0.05)
    assert [each.name for each in analysis.identified] == ["count", "sign"]
    assert [each.name for each in analysis.learned] == ["slope"]
    assert "excess" in analysis.notes[0]


def test_a_predicted_outcome_is_on_the_scale_of_its_readings():
    (found,) = analysis_of(line(goal={"predict": "lognormal(slope, 1)"})).learned
    assert np.log(found.before) == pytest.approx([-WIDTH / 2**0.5, WIDTH / 2**0.5], rel=0.05)


def test_no_window_comes_from_an_objective_that_has_flattened(monkeypatch):
    monkeypatch.setattr("boed.optimisation.objective.contenders", lambda *_: [POOL])
    analysis = analysis_of(line(observations={"y": "normal(slope * x, 1e-6)"}))
    assert analysis.learned
    assert not analysis.slices
    assert "follows the EIG" in analysis.notes[0]


def test_an_undecided_variant_is_not_said_to_survive():
    problem = line(
        constants={"noise": 1},
        observations={"y": "normal(slope * x, noise)"},
        candidates={"near": {"x": 1}, "far": {"x": 3}},
        variants={"sharp": {"noise": 1e-6}},
    )
    analysis = boed.rank(problem, estimator="pool", effort=0.02).analysed().analysis
    assert not analysis.variants
    assert "sharp" in analysis.notes[-1]


def test_slack_and_dropped_readings_match_the_closed_form():
    problem = line(
        design={"t": {"low": 0, "high": 4, "size": 2}}, observations={"y": "normal(slope * t, 1)"}
    )
    analysis = boed.rank(problem, [{"t": [1, 4]}]).analysed().analysis
    kept = 18**0.99
    assert analysis.slices[0].window == pytest.approx((math.sqrt(kept - 17), 4), abs=0.04)
    assert analysis.slices[1].window == pytest.approx((math.sqrt(kept - 2), 4), abs=0.02)
    drops = [each.loss for each in analysis.compromises if each.change.startswith("Drop")]
    assert drops == pytest.approx([math.log(18 / 17) / 2, math.log(9) / 2], abs=0.01)


def test_an_element_that_would_only_be_broadcast_is_not_dropped():
    problem = line(
        design={"t": {"low": 0, "high": 4, "size": 2}},
        observations={"y": "normal(slope * t * [1, 2], 1)"},
    )
    analysis = boed.rank(problem, [{"t": [1, 4]}]).analysed().analysis
    assert analysis.slices
    assert not analysis.compromises


def test_variants_say_whether_the_recommendation_survives():
    problem = line(
        constants={"peak": 1},
        observations={"y": "normal(slope * exp(-(x - peak)^2), 0.3)"},
        candidates={"early": {"x": 1}, "late": {"x": 3}},
        variants={"wider": {"parameters": {"slope": "normal(0, 3)"}}, "later": {"peak": 3}},
    )
    variants = boed.rank(problem).analysed().analysis.variants
    assert [(each.name, each.survives, each.best) for each in variants] == [
        ("wider", True, "early"),
        ("later", False, "late"),
    ]


def test_intervals_are_rounded_outwards_to_their_error():
    assert Unit().interval((1.23449, 1.25011), 0.004) == "1.234 to 1.251"
    assert Unit("bits").interval((math.log(2), None), 0.05) == "1.00 or more"


def test_results_plot_show_in_notebooks_and_load_whole(tmp_path):
    result = boed.rank(line(), {"<i>": {"x": 1}, "other": {"x": 2}})
    assert isinstance(result.plot(), Figure)
    assert "&lt;i&gt;" in result._repr_html_()
    assert boed.load_result(result.save(tmp_path, report=False) / "result.json") == result


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
def test_the_page_works_offline_at_desktop_and_phone_width(tmp_path):
    from playwright.sync_api import sync_playwright

    boed.load_result(ROOT / "tests" / "stored" / "format-1.json").save(tmp_path)
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=quiet
        ).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        for width in (1200, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(
            "document.images.length > 5 && [...document.images].every(image => image.naturalWidth"
            " > 0)"
        )
        assert page.locator("h2").first.inner_text().startswith("Run")
        assert [url for url in requests if not url.startswith(("file:", "data:"))] == []
        assert page.pdf().startswith(b"%PDF")
