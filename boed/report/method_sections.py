"""The words and tables of the comparison and the study."""

from boed.output import wording
from boed.output.wording import Rows, Unit, figure
from boed.report.section import Section, to_repeat
from boed.results import ComparisonRecord, StudyRecord


def comparison_sections(result: ComparisonRecord, unit: Unit) -> list[Section]:
    reference = result.reference
    about = (
        f"The design is “{result.design_name}”. Its reference EIG is"
        f" {unit.number(reference.eig, reference.se)} {unit.name} (95% interval"
        f" {unit.interval(reference.interval, reference.se)}); errors are measured against that."
    )
    method = (
        "Each estimator is shown at the largest size that its share of the budget allowed. One"
        " estimate is four replicates; coverage counts the repeats whose interval held the"
        " reference. Seconds are for one estimate on one core."
    )
    speeds = [
        [
            own.name,
            own.summary,
            own.direction,
            (
                "not reached"
                if (s := own.seconds_to_tolerance) is None
                else figure(s, 2) + " (extrapolated)" * own.extrapolated
            ),
        ]
        for own in result.estimators
    ]
    ladder = [
        [
            own.name,
            f"{r.n_outer:,}",
            f"{r.n_inner:,}",
            unit.number(r.bias, r.spread, "+"),
            unit.number(r.spread, r.spread),
            unit.number(r.rmse, r.spread),
            figure(r.seconds, 2),
            f"{r.model_runs:,}",
        ]
        for own in result.estimators
        for r in own.ladder
    ]
    skipped = [f"{own.name} is left out: {own.reason}." for own in result.skipped]
    return [
        Section("verdict", "Recommendation", [result.recommendation, about]),
        Section(
            "estimators",
            "The estimators",
            [method],
            [wording.comparison_rows(result, unit)],
            notes=skipped,
        ),
        Section(
            "errors",
            "Error against cost",
            tables=[
                Rows(
                    [
                        "Estimator",
                        "What it is",
                        "Bias",
                        (
                            f"Seconds to an error of {figure(unit.scale * result.tolerance / 2, 2)}"
                            f" {unit.name}"
                        ),
                    ],
                    speeds,
                    (3,),
                )
            ],
            folded={
                "Every size": Rows(
                    ["Estimator", "N", "M", "Bias", "Spread", "RMSE", "Seconds", "Model runs"],
                    ladder,
                    tuple(range(1, 8)),
                )
            },
        ),
        Section("inner", "The effect of the inner sample"),
        to_repeat(result),
    ]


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
    for title in dict.fromkeys(own.experiment for own in result.series):
        claims = [[own.claim, own.source] for own in result.series if own.experiment == title]
        sections.append(Section(title, title, tables=[Rows(["Claim", "Source"], claims)]))
    return [*sections, to_repeat(result)]
