"""The words and tables of the comparison and the study."""

from boed.output import wording
from boed.output.wording import Rows, Unit, figure
from boed.report.section import Section, to_repeat
from boed.results import ComparisonRecord, Series, StudyRecord


def comparison_sections(result: ComparisonRecord, unit: Unit) -> list[Section]:
    reference = result.reference
    about = (
        f"The design is “{result.design_name}”. Its reference EIG is"
        f" {unit.estimate(reference, reference.eig)} {unit.name} (95% interval"
        f" {unit.interval(reference.interval, reference.se)}); errors are measured against that."
    )
    method = (
        "Each estimator is shown at the largest size that its share of the budget allowed. One"
        " estimate is four replicates; coverage counts the repeats whose interval held the"
        " reference. Seconds are for one estimate on one core."
    )
    table = wording.comparison_rows(result, unit)
    skipped = [f"{entry.name} is left out: {entry.reason}." for entry in result.skipped]
    speeds, ladders = _speeds(result, unit), _ladders(result, unit)
    return [
        Section("verdict", "Conclusion", [result.recommendation, about]),
        Section("estimators", "The estimators", [method], [table], notes=skipped),
        Section("errors", "Error against cost", tables=[speeds], folded={"Every size": ladders}),
        Section("inner", "The effect of the inner sample"),
        to_repeat(result),
    ]


def _speeds(result: ComparisonRecord, unit: Unit) -> Rows:
    rows = []
    for estimator in result.estimators:
        seconds = "not reached"
        if estimator.seconds_to_tolerance is not None:
            seconds = figure(estimator.seconds_to_tolerance, 2)
            seconds += " (extrapolated)" if estimator.extrapolated else ""
        rows.append([estimator.name, estimator.summary, estimator.direction, seconds])
    aim = f"{figure(unit.scale * result.tolerance / 2, 2)} {unit.name}"
    return Rows(["Estimator", "What it is", "Bias", f"Seconds to an error of {aim}"], rows, (3,))


def _ladders(result: ComparisonRecord, unit: Unit) -> Rows:
    header = ["Estimator", "N", "M", "Bias", "Spread", "RMSE", "Seconds", "Model runs"]
    rows = [
        [
            estimator.name,
            f"{rung.n_outer:,}",
            f"{rung.n_inner:,}",
            unit.number(rung.bias, rung.spread, "+"),
            unit.number(rung.spread, rung.spread),
            unit.number(rung.rmse, rung.spread),
            figure(rung.seconds, 2),
            f"{rung.model_runs:,}",
        ]
        for estimator in result.estimators
        for rung in estimator.ladder
    ]
    return Rows(header, rows, tuple(range(1, len(header))))


def by_experiment(result: StudyRecord) -> dict[str, list[Series]]:
    groups: dict[str, list[Series]] = {}
    for series in result.series:
        groups.setdefault(series.experiment, []).append(series)
    return groups


def study_sections(result: StudyRecord) -> list[Section]:
    about = [
        (
            "A nested expectation, E f(y, E[φ(y, z) | y]), is estimated from N outer draws with M"
            " inner draws each, at a budget of T = N × M. It is biased, and converges more slowly"
            " than plain Monte Carlo."
        ),
        (
            "Each slope is that of log mean squared error, fitted to simulations of a nest whose"
            " true value is known. The error is taken as variance plus squared bias, over repeated"
            " runs."
        ),
    ]
    sections = [
        Section("verdict", "What the simulations show", about, [wording.study_rows(result)])
    ]
    for title, group in by_experiment(result).items():
        claims = [[series.claim, series.source] for series in group]
        sections.append(Section(title, title, tables=[Rows(["Claim", "Source"], claims)]))
    return [*sections, to_repeat(result)]
