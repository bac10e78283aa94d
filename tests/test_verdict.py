"""What a ranking says of itself: the verdict, its words, and its warnings."""

import json
import math
import re

import numpy as np
import pytest
from support import ROOT, bundled, known, line
from synthetic import replicates_of

import boed
from boed.cli.terminal import show_result
from boed.estimators import FALLBACK, POOL
from boed.estimators.base import Size
from boed.evidence.preparation import prepare
from boed.execution.runner import Runner
from boed.output.conclusion import conclusion
from boed.output.wording import Unit
from boed.precision.interval import Summary, paired_difference
from boed.precision.requests import LAST, Request
from boed.ranking import Entry, Ranker, standings_of
from boed.report.page import report_files
from boed.results import Difference, Estimate
from boed.sampling import Seed
from boed.settings import Settings

STORED = ROOT / "tests" / "stored" / "format-1.json"
PRAISE = re.compile(r"\b(best|ahead|convenience|recommended|tied|is enough)\b", re.IGNORECASE)
TWO = {"near": {"x": 1}, "far": {"x": 3}}


class Simulator:
    def simulate(self, params, design, rng):
        return rng.normal(params["slope"] * design["x"], 1)


def simulated(**changes):
    return boed.define(
        parameters={"slope": "normal(0, 1)"},
        design={"x": {"low": 0, "high": 4}},
        likelihood=Simulator(),
        **changes,
    )


def printed(result, capsys):
    show_result(result, Unit())
    return capsys.readouterr().out


def made_up(*others, interval=(0.99, 1.01), feasible=True):
    """A result with a tolerance of 0.02, from each other design's paired interval."""
    first = Estimate(
        rank=1, name="first", origin="candidate", design={}, eig=1, se=0.01, interval=interval,
        score=1, feasible=feasible, tied_with_best=True, converged=True, warnings=[],
    )  # fmt: skip
    designs = [first]
    for rank, ends in enumerate(others, 2):
        tied = ends is None or ends[1] is None or ends[1] >= 0
        difference = ends and Difference(value=ends[0] or 0, interval=ends)
        changes = {"rank": rank, "name": "other", "tied_with_best": tied, "difference": difference}
        designs.append(first.model_copy(update=changes))
    return boed.load_result(STORED).model_copy(update={"designs": designs, "tolerance": 0.02})


@pytest.mark.parametrize(
    ("others", "changes", "verdict"),
    [
        ([(-0.5, -0.001), (None, -2)], {}, "clear"),
        ([(-0.099, 0.099), (-3, -1)], {}, "tied"),
        ([(-0.101, 0.01)], {}, "undecided"),
        ([(-0.01, 0.01), (-0.01, 0.101)], {}, "undecided"),
        ([(-0.01, None)], {}, "undecided"),
        ([(-3, -1), None], {}, "undecided"),
        ([], {}, "clear"),
        ([], {"interval": (0, 78190)}, "undecided"),
        ([], {"interval": (1, None)}, "undecided"),
        ([(-3, -1)], {"feasible": False}, "undecided"),
    ],
)
def test_the_verdict_follows_the_paired_intervals(others, changes, verdict):
    result = made_up(*others, **changes)
    assert result.verdict == json.loads(result.model_dump_json())["verdict"] == verdict
    sentences = conclusion(result, Unit()).sentences
    assert sentences[0].startswith("Undecided") == (verdict == "undecided")
    assert any("ahead" in sentence for sentence in sentences) == (
        verdict == "clear" and bool(others)
    )


def test_real_rankings_are_clear_or_tied_and_a_cost_counts():
    assert boed.rank(line(), TWO).verdict == "clear"
    level = line(goal={"cost": "x", "nats_per_cost": math.log(5) / 4})
    assert boed.rank(level, TWO, tolerance=0.02).verdict == "tied"


def test_a_result_stored_without_a_verdict_is_given_one():
    assert "verdict" not in json.loads(STORED.read_text("utf-8"))
    result = boed.load_result(STORED)
    assert result.verdict == "tied"
    assert result.model_copy(update={"tolerance": 1e-5}).verdict == "undecided"


def test_an_undecided_ranking_says_so_first_and_praises_nothing(capsys):
    sharp = line(observations={"y": "normal(slope * x, 1e-6)"}, candidates=TWO)
    result = boed.search(sharp, estimator="pool", effort=0.002).analysed()
    text, files = printed(result, capsys), report_files(result, Unit())
    page = re.sub(r"base64,[^\"]*", "", files["report.html"].decode())
    assert result.verdict == "undecided"
    assert text.splitlines()[1].startswith("Undecided")
    assert result._repr_html_().startswith("<p>Undecided")
    assert re.search("<h2>(.*)</h2>", page)[1] == "Undecided"
    figures = [content.decode() for name, content in files.items() if name.endswith(".svg")]
    for shown in (text, page, result._repr_html_(), *figures):
        assert not PRAISE.search(shown)
    assert text.count("nats apart") == 1
    assert "use --estimator auto" in text
    assert "--effort" not in text
    assert not (result.analysis.slices or result.analysis.compromises or result.analysis.learned)


def test_a_model_with_no_log_prob_is_ordered_by_lower_bounds_and_told_once(capsys):
    result = boed.rank(simulated(), TWO, effort=0.001)
    text = printed(result, capsys)
    assert [(own.name, own.qualifier) for own in result] == [
        ("far", "at least"),
        ("near", "at least"),
    ]
    assert result.verdict == "undecided"
    assert text.count("log_prob") == text.count("lower bound") == 1
    assert 0.5 < float(re.search(r"give at least ([\d.]+)", text)[1]) < math.log(10) / 2


def replayed(problem, *histories, last_resort=None):
    """The ranking of two designs whose runs, each a request and its replicates, are given."""
    entries = [Entry(name, "candidate", problem.read_design(own)) for name, own in TWO.items()]
    with problem.working(), Runner(problem, Settings(workers=1)) as runner:
        setup = prepare(problem, entries[0].design)
        ranker = Ranker(setup, standings_of(entries, setup, runner.settings), runner, Seed(0))
        for standing, history in zip(ranker.standings, histories, strict=True):
            for request, replicates in history:
                standing.pursuit.record(request, list(replicates))
        ranker.last_resort, runner.interrupted = last_resort, True
        return ranker.run()


NOISE = np.resize([-0.01, 0.01], 8)
PILOT = Request(POOL, Size(128, 256), 8, ("pilot", 0), 0)
FITTED = Request(FALLBACK, Size(256, 512), 8, LAST, 0)
FAILURE = PILOT, replicates_of(NOISE - 5000, NOISE + 700)


def fitted(lower):
    return FITTED, replicates_of(NOISE + lower, NOISE + 200)


def test_a_fallback_is_never_set_against_a_failure():
    one = replayed(line(), [FAILURE, fitted(5)], [FAILURE, (FITTED, [])], last_resort=FITTED)
    assert [own.eig for own in one] == [0, 0]
    both = replayed(line(), [FAILURE, fitted(4)], [FAILURE, fitted(5)], last_resort=FITTED)
    assert [(own.name, round(own.eig)) for own in both] == [("far", 5), ("near", 4)]
    assert both[1].difference.value == 0


def test_a_failure_gives_no_lead_to_a_good_estimate():
    _, second = replayed(line(), [FAILURE], [(PILOT, replicates_of(NOISE + 5))])
    assert second.tied_with_best
    assert second.difference.value == 0
    assert second.difference.interval == pytest.approx((-5, 695), abs=0.1)


def test_lower_bounds_are_compared_at_one_size():
    def run(n_inner, lower):
        request = Request(FALLBACK, Size(256, n_inner), 8, ("pilot", 0), 0)
        return request, replicates_of(NOISE + lower, NOISE + np.inf)

    ranked = replayed(simulated(), [run(512, 1), run(8192, 3)], [run(512, 2)])
    assert [(own.name, own.plan.n_inner) for own in ranked] == [("far", 512), ("near", 512)]


def test_a_design_that_was_not_estimated_is_not_shown_worse():
    _, second = replayed(line(), [], [(PILOT, replicates_of(NOISE + 5))])
    assert (second.eig, second.tied_with_best) == (None, True)


def test_a_lead_that_one_draw_could_undo_is_not_shown():
    rare, steady = (
        Summary(POOL, PILOT.size, replicates_of(np.full(8, eig), largest=largest))
        for eig, largest in ((0.11, 0.16), (0.1, 0))
    )
    assert paired_difference(rare, steady, 0.025, 0.002)[0] < 0


@pytest.mark.parametrize(
    ("name", "options", "limit"),
    [
        ("pharmacokinetics", {"effort": 0.001, "tolerance": 0.01}, "effort"),
        ("nonlinear", {"max_model_runs": 30_000, "tolerance": 0.002}, "max_model_runs"),
        ("linear_informative", {"effort": 0.0001}, "effort"),
    ],
)
def test_the_remedy_names_the_limit_that_bound_and_works(name, options, limit):
    problem = known(name)[0] if name == "linear_informative" else bundled(name)
    result = boed.rank(problem, **options)
    assert not result.best.converged
    advice = [
        re.findall(r"raise --([a-z-]+) to (?:about )?([\d.]+)", " ".join(d.warnings))
        for d in result
    ]
    assert {option.replace("-", "_") for found in advice for option, _ in found} == {limit}
    enough = max(float(value) for found in advice for _, value in found)
    assert all(own.converged for own in boed.rank(problem, **options | {limit: enough}))


def test_a_spent_clock_is_not_blamed_on_effort():
    (warning,) = boed.estimate(line(), {"x": 1}, tolerance=5e-4, max_seconds=1e-6).warnings
    assert "raise --max-seconds" in warning
    assert "--effort" not in warning


def test_estimators_are_not_judged_against_a_mere_bound():
    assert boed.compare(simulated(), {"x": 1}, effort=0.01).recommendation.startswith("Undecided")
