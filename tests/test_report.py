import math
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from support import ROOT, line

import boed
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
