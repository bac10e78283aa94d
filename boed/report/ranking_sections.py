"""The words and tables of a ranking's report."""

import math

from boed.output import wording
from boed.output.wording import Rows, Unit, figure, listed, span
from boed.report.section import Section, to_repeat
from boed.results import Analysis, RankingRecord

_MOST_ROWS = 30
_MOST_FOLDED_ROWS = 2000


def _cell(value: object) -> str:
    return (
        ", ".join(figure(item, 6) for item in value)
        if isinstance(value, list)
        else figure(value, 6)
    )


def _verdict(result: RankingRecord, unit: Unit) -> Section:
    best, units = result.designs[0], {variable.name: variable.unit for variable in result.variables}
    sentences, warnings = wording.verdict(result, unit), wording.cautions(result)
    if not best.feasible or best.eig is None:
        return Section("verdict", "Verdict", sentences, warnings=warnings)
    rows = [[name, _cell(value), units[name]] for name, value in best.design.items()]
    rows += [["Cost", figure(best.cost, 6), ""]] if best.cost is not None else []
    width = 3 if any(units.values()) else 2
    if result.readings:
        sentences.append(
            f"This is what the next experiment adds to the {result.readings:,} rows of data already"
            " taken."
        )
    failed = [own.name for own in (result.analysis or Analysis()).variants if not own.survives]
    warnings += (
        [f"Under the variant {listed(failed)} another design is better; see Sensitivity."]
        if failed
        else []
    )
    narrowing = math.exp(min(best.eig, 700))
    gain = (
        f"about {figure(narrowing, 2)} times"
        if narrowing >= 1.5
        else f"about {figure(100 * (1 - 1 / narrowing), 2)}%"
    )
    note = (
        "Expected information gain (EIG) measures how far an experiment will narrow what is"
        f" uncertain. One {unit.name[:-1]} narrows it {'2' if unit.name == 'bits' else '2.7'}-fold;"
        f" this design narrows it, all told, by {gain} on average. All of it assumes that the"
        " scenario's model is right."
    )
    table = Rows(["Setting", "Value", "Unit"][:width], [row[:width] for row in rows])
    return Section("verdict", f"Run “{best.name}”", sentences, [table], warnings, notes=[note])


def _ranking(result: RankingRecord, unit: Unit) -> Section:
    designs, count = result.designs, len(result.designs)
    settings = [
        [str(own.rank), own.name, wording.clipped(wording.design_text(own.design), 600)]
        for own in designs[:_MOST_ROWS]
    ]
    folded: dict[str, Rows | str] = {
        "The settings of each design": Rows(["#", "Design", "Settings"], settings, (0,))
    }
    if count > _MOST_ROWS:
        folded[f"The first {min(count, _MOST_FOLDED_ROWS):,} designs"] = wording.ranking_rows(
            result, unit, _MOST_FOLDED_ROWS
        )
    text = (
        "Each interval holds the true EIG with about 95% confidence, allowing for both sampling"
        " error and the bias of nested estimates."
    )
    text += (
        f" Designs are ordered by score: the EIG less {figure(result.nats_per_cost * unit.scale)}"
        f" {unit.name} for each unit of cost." * bool(result.nats_per_cost)
    )
    text += f" The first {_MOST_ROWS} of {count:,} are shown; ranking.csv has them all." * (
        count > _MOST_ROWS
    )
    return Section(
        "ranking",
        "Ranking",
        [text],
        [wording.ranking_rows(result, unit, _MOST_ROWS)],
        folded=folded,
    )


def _learning(result: RankingRecord, analysis: Analysis) -> Section:
    now = f"Given the {result.readings:,} rows so far" if result.readings else "Before"
    ranges = [
        [
            own.name + f" ({own.unit})" * bool(own.unit),
            span(*own.before),
            span(*own.after),
            figure(own.before[1] - own.before[0], 3),
            (
                f"{figure(own.width, 3)} ({figure(own.width_spread[0], 2)} to"
                f" {figure(own.width_spread[1], 2)})"
            ),
        ]
        for own in analysis.learned
    ]
    chances = [
        [
            own.name,
            f"{own.before:.0%}" if own.before < 0.995 else f"{own.before:.2%}",
            f"{own.after:.0%}" if own.after < 0.995 else "over 99%",
        ]
        for own in analysis.identified
    ]
    tables = [
        Rows(
            [
                "Quantity",
                f"{now}: 90% range",
                "After: a typical range",
                "Width now",
                "Mean width after (9 outcomes in 10)",
            ],
            ranges,
            (1, 2, 3, 4),
        ),
        Rows(["Quantity", f"{now}: chance of picking the right value", "After"], chances, (1, 2)),
    ]
    return Section(
        "learning", "What will be learned", tables=[table for table in tables if table.rows]
    )


def _slack(result: RankingRecord, analysis: Analysis, unit: Unit) -> Section:
    units, eig = (
        {variable.name: variable.unit for variable in result.variables},
        result.designs[0].eig or 0,
    )
    rows = []
    for own in analysis.slices:
        pairs = zip(own.values, own.changes, strict=True)
        near = [
            str(value) for value, change in pairs if change is not None and -change <= 0.01 * eig
        ]
        window = (
            ", ".join(near)
            if own.window is None
            else span(*own.window)
            if own.window[1] > own.window[0]
            else "this value only"
        )
        rows.append(
            [
                own.name + f" ({units[own.variable]})" * bool(units[own.variable]),
                figure(own.chosen),
                window,
            ]
        )
    changes = [
        [
            own.change,
            (
                f"{unit.number(own.loss, max(own.se, 1e-4))} ±"
                f" {unit.number(2 * own.se, max(own.se, 1e-4))}"
            ),
            f"{own.loss / eig:z.1%}" if eig else "n/a",
        ]
        for own in analysis.compromises
    ]
    windows = Rows(["Setting", "Value", "Loses under 1% within"], rows, (1,))
    tables = [
        Rows(["Change", f"Loss ({unit.name})", "Share of the EIG"], changes, (1, 2)),
        *[windows] * (len(rows) <= 16),
    ]
    folded: dict[str, Rows | str] = (
        {"The window of each setting": windows} if len(rows) > 16 else {}
    )
    if rounded := [
        [own.change, wording.design_text(own.design)]
        for own in analysis.compromises
        if own.design and own.change.startswith("Round")
    ]:
        folded["The rounded designs"] = Rows(["Change", "Settings"], rounded)
    text = (
        "Each window is for one setting moved alone; losses add up when several move. Keep any"
        " minimum gap between readings. These figures are rougher than the ranking's."
    )
    return Section(
        "slack",
        "If you cannot do exactly that",
        [text] * bool(rows),
        [table for table in tables if table.rows],
        folded=folded,
    )


def _sensitivity(analysis: Analysis, unit: Unit) -> Section:
    rows = [
        [
            own.name,
            ("yes" if own.survives else "no") + " (not converged)" * (not own.converged),
            own.best,
            unit.number(own.eig, 0.01),
            unit.difference(own.loss) if own.loss else "it is first",
        ]
        for own in analysis.variants
    ]
    text = (
        "The leading designs were ranked again under each variant, with no new search. The"
        " recommendation survives if it is tied with the first, or within 1% of it."
    )
    table = Rows(
        ["Variant", "Survives", "First there", f"Its EIG there ({unit.name})", "Against the first"],
        rows,
        (3, 4),
    )
    return Section("sensitivity", "Sensitivity", [text] * bool(rows), [table] * bool(rows))


def _search(result: RankingRecord, unit: Unit) -> Section:
    if not (search := result.search):
        return Section("search", "")
    rows = []
    before: float | None = None
    for stage in search.stages:
        gain = None if before is None or stage.best is None else stage.best - before
        error = result.tolerance / 5
        rows.append(
            [
                stage.name,
                f"{stage.evaluations:,}",
                unit.number(stage.best, error),
                "" if gain is None else unit.number(gain, error, "+"),
            ]
        )
        before = stage.best
    text = [
        f"The search made {search.evaluations:,} evaluations in {figure(search.seconds, 2)} s,"
        f" scoring designs by {search.objective}. A search can miss a better design."
    ]
    text += (
        [f"On a bound, so a wider range might do better: {listed(search.on_bounds)}."]
        if search.on_bounds
        else []
    )
    text += [f"Constraints that bind: {'; '.join(search.binding)}."] if search.binding else []
    return Section(
        "search",
        "The search",
        text,
        [Rows(["Stage", "Evaluations", f"Best score ({unit.name})", "Gain"], rows, (1, 2, 3))]
        * bool(rows),
    )


def _diagnostics(result: RankingRecord) -> Section:
    rows, best = [], result.designs[0]
    for own in (own for own in result.designs[:_MOST_ROWS] if own.plan):
        assert own.plan is not None
        plan = f"{own.plan.replicates} × {own.plan.n_outer:,} × {own.plan.n_inner:,}"
        rows.append([own.name, own.plan.estimator, plan, f"{own.model_runs:,}", own.plan.reason])
    checks = [
        [
            d.name,
            "not finite" if d.value is None else figure(d.value, 2),
            "passed" if d.passed else f"failed: {d.remedy}",
        ]
        for d in best.diagnostics
    ]
    text = (
        f"The intervals aimed at a half-width of {figure(result.tolerance, 2)} nats. These are the"
        " first design's checks; sizes are in nats or in draws."
    )
    plans = Rows(
        ["Design", "Estimator", "Replicates × outer × inner", "Model runs", "Why"], rows, (2, 3)
    )
    return Section(
        "diagnostics",
        "Diagnostics",
        [text],
        [Rows(["Check", "Value", "Result"], checks, (1,))] * bool(checks),
        folded={"The plan for each design": plans},
    )


def ranking_sections(result: RankingRecord, unit: Unit) -> list[Section]:
    analysis = result.analysis or Analysis()
    return [
        _verdict(result, unit),
        Section("design", "The design and its likely readings"),
        _ranking(result, unit),
        _learning(result, analysis),
        _slack(result, analysis, unit),
        _sensitivity(analysis, unit),
        _search(result, unit),
        Section("notes", "Left out", analysis.notes),
        _diagnostics(result),
        to_repeat(result),
    ]
