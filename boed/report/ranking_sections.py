"""The words and tables of a ranking's report."""

import math

from boed.output import wording
from boed.output.conclusion import conclusion
from boed.output.wording import Rows, Unit, figure, listed, span
from boed.report.section import Section, to_repeat
from boed.results import (
    Analysis,
    Compromise,
    Diagnostic,
    Estimate,
    Identified,
    Learned,
    RankingRecord,
    Slice,
)

_MOST_ROWS = 30
_MOST_FOLDED_ROWS = 2000
_MOST_WINDOWS = 16  # a longer table is folded


def _cell(value: object) -> str:
    return ", ".join(figure(item, 6) for item in (value if isinstance(value, list) else [value]))


def _with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def _filled(*tables: Rows) -> list[Rows]:
    return [table for table in tables if table.rows]


def _meaning(best: Estimate, unit: Unit) -> str:
    narrowing = math.exp(min(best.interval[0] if best.qualifier else best.eig or 0, 700))
    if narrowing >= 1.5:
        gain = f"{figure(narrowing, 2)} times"
    else:
        gain = f"{figure(100 * (1 - 1 / narrowing), 2)}%"
    return (
        "Expected information gain (EIG) measures how far an experiment will narrow what is"
        f" uncertain. One {unit.name[:-1]} narrows it {'2' if unit.name == 'bits' else '2.7'}-fold;"
        f" this design narrows it, all told, by {'at least' if best.qualifier else 'about'} {gain}"
        " on average. All of it assumes that the scenario's model is right."
    )


def _verdict(result: RankingRecord, unit: Unit) -> Section:
    best, units = result.designs[0], {variable.name: variable.unit for variable in result.variables}
    found = conclusion(result, unit)
    sentences, warnings = found.sentences, found.warnings
    if result.readings:
        sentences.append(
            f"The EIG is what the next experiment adds to the {result.readings:,} rows of data"
            " already taken."
        )
    if result.verdict == "undecided":
        title, _, why = sentences[0].partition(": ")
        sentences[0] = why[0].upper() + why[1:]
        return Section("undecided", title, sentences, warnings=warnings)
    rows = [[name, _cell(value), units[name]] for name, value in best.design.items()]
    rows += [["Cost", figure(best.cost, 6), ""]] if best.cost is not None else []
    width = 3 if any(units.values()) else 2
    variants = result.analysis.variants if result.analysis else []
    if failed := [variant.name for variant in variants if not variant.survives]:
        warnings.append(
            f"Under the variant {listed(failed)} another design is better; see Sensitivity."
        )
    note = _meaning(best, unit)
    table = Rows(["Setting", "Value", "Unit"][:width], [row[:width] for row in rows])
    return Section("verdict", f"Run “{best.name}”", sentences, [table], warnings, notes=[note])


def _ranking(result: RankingRecord, unit: Unit) -> Section:
    designs, count = result.designs, len(result.designs)
    settings = [
        [str(design.rank), design.name, wording.clipped(wording.design_text(design.design), 600)]
        for design in designs[:_MOST_ROWS]
    ]
    folded: dict[str, Rows | str] = {
        "The settings of each design": Rows(["#", "Design", "Settings"], settings, (0,))
    }
    text = (
        "Each interval holds the true EIG with about 95% confidence, allowing for both sampling"
        " error and the bias of nested estimates."
    )
    if result.nats_per_cost:
        text += (
            " Designs are ordered by score: the EIG less"
            f" {figure(result.nats_per_cost * unit.scale)} {unit.name} for each unit of cost."
        )
    if any(design.qualifier == "at least" for design in designs):
        text += (
            " A design marked “at least” is placed by an estimate of its lower bound, which may"
            " lie far below its EIG."
        )
    if count > _MOST_ROWS:
        text += f" The first {_MOST_ROWS} of {count:,} are shown; ranking.csv has them all."
        longer = wording.ranking_rows(result, unit, _MOST_FOLDED_ROWS)
        folded[f"The first {len(longer.rows):,} designs"] = longer
    table = wording.ranking_rows(result, unit, _MOST_ROWS)
    return Section("ranking", "Ranking", [text], [table], folded=folded)


def _range_row(quantity: Learned) -> list[str]:
    narrow, wide = (figure(width, 2) for width in quantity.width_spread)
    return [
        _with_unit(quantity.name, quantity.unit),
        span(*quantity.before),
        span(*quantity.after),
        figure(quantity.before[1] - quantity.before[0], 3),
        f"{figure(quantity.width, 3)} ({narrow} to {wide})",
    ]


def _chance_row(quantity: Identified) -> list[str]:
    before = f"{quantity.before:.0%}" if quantity.before < 0.995 else f"{quantity.before:.2%}"
    after = f"{quantity.after:.0%}" if quantity.after < 0.995 else "over 99%"
    return [quantity.name, before, after]


def _learning(result: RankingRecord, analysis: Analysis) -> Section:
    now = f"Given the {result.readings:,} rows so far" if result.readings else "Before"
    header = ["Quantity", f"{now}: 90% range", "After: a typical range"]
    header += ["Width now", "Mean width after (9 outcomes in 10)"]
    ranges = Rows(header, list(map(_range_row, analysis.learned)), (1, 2, 3, 4))
    header = ["Quantity", f"{now}: chance of picking the right value", "After"]
    chances = Rows(header, list(map(_chance_row, analysis.identified)), (1, 2))
    tables, title = _filled(ranges, chances), "What will be learned"
    if result.verdict == "undecided":
        title = f"What would be learned from “{result.designs[0].name}”"
    return Section("learning", title, tables=tables)


def _window(setting: Slice, eig: float) -> str:
    if setting.window is None:
        pairs = zip(setting.values, setting.changes, strict=True)
        near = (value for value, change in pairs if change is not None and -change <= 0.01 * eig)
        return ", ".join(map(str, near))
    low, high = setting.window
    return span(low, high) if high > low else "this value only"


def _loss_row(compromise: Compromise, eig: float, unit: Unit) -> list[str]:
    error = max(compromise.se, 1e-4)
    loss = f"{unit.number(compromise.loss, error)} ± {unit.number(2 * compromise.se, error)}"
    return [compromise.change, loss, f"{compromise.loss / eig:z.1%}" if eig else "n/a"]


def _slack(result: RankingRecord, analysis: Analysis, unit: Unit) -> Section:
    units = {variable.name: variable.unit for variable in result.variables}
    eig = result.designs[0].eig or 0
    losses = [_loss_row(compromise, eig, unit) for compromise in analysis.compromises]
    tables = [Rows(["Change", f"Loss ({unit.name})", "Share of the EIG"], losses, (1, 2))]
    rows = [
        [
            _with_unit(setting.name, units[setting.variable]),
            figure(setting.chosen),
            _window(setting, eig),
        ]
        for setting in analysis.slices
    ]
    windows = Rows(["Setting", "Value", "Loses under 1% within"], rows, (1,))
    folded: dict[str, Rows | str] = {}
    if len(rows) > _MOST_WINDOWS:
        folded["The window of each setting"] = windows
    else:
        tables.append(windows)
    rounded = [
        [compromise.change, wording.design_text(compromise.design)]
        for compromise in analysis.compromises
        if compromise.design and compromise.change.startswith("Round")
    ]
    if rounded:
        folded["The rounded designs"] = Rows(["Change", "Settings"], rounded)
    text = (
        "Each window is for one setting moved alone; losses add up when several move. Keep any"
        " minimum gap between readings. These figures are rougher than the ranking's."
    )
    title = "If you cannot do exactly that"
    return Section("slack", title, [text] if rows else [], _filled(*tables), folded=folded)


def _sensitivity(analysis: Analysis, unit: Unit) -> Section:
    rows = [
        [
            variant.name,
            ("yes" if variant.survives else "no") + " (not converged)" * (not variant.converged),
            variant.best,
            unit.number(variant.eig, 0.01),
            unit.difference(variant.loss) if variant.loss else "it is first",
        ]
        for variant in analysis.variants
    ]
    text = (
        "The leading designs were ranked again under each variant, with no new search. The"
        " recommendation survives if it is tied with the first, or within 1% of it."
    )
    eig = f"Its EIG there ({unit.name})"
    table = Rows(["Variant", "Survives", "First there", eig, "Against the first"], rows, (3, 4))
    return Section("sensitivity", "Sensitivity", [text] if rows else [], _filled(table))


def _search(result: RankingRecord, unit: Unit) -> Section:
    if not (search := result.search):
        return Section("search", "")
    top = max((abs(stage.best or 0) for stage in search.stages), default=0)
    rows, error = [], max(result.tolerance / 5, top / 5000)
    before: float | None = None
    for stage in search.stages:
        gain = ""
        if before is not None and stage.best is not None:
            gain = unit.number(stage.best - before, error, "+")
        rows.append([stage.name, f"{stage.evaluations:,}", unit.number(stage.best, error), gain])
        before = stage.best
    text = [
        f"The search made {search.evaluations:,} evaluations in {figure(search.seconds, 2)} s,"
        f" scoring designs by {search.objective}. A search can miss a better design."
    ]
    if search.on_bounds:
        text.append(f"On a bound, so a wider range might do better: {listed(search.on_bounds)}.")
    if search.binding:
        text.append(f"Constraints that bind: {'; '.join(search.binding)}.")
    table = Rows(["Stage", "Evaluations", f"Top score ({unit.name})", "Gain"], rows, (1, 2, 3))
    return Section("search", "The search", text, _filled(table))


def _check_row(check: Diagnostic) -> list[str]:
    value = "not finite" if check.value is None else figure(check.value, 2)
    return [check.name, value, "passed" if check.passed else "failed"]


def _diagnostics(result: RankingRecord) -> Section:
    rows = []
    for design in result.designs[:_MOST_ROWS]:
        if plan := design.plan:
            sizes = f"{plan.replicates} × {plan.n_outer:,} × {plan.n_inner:,}"
            why = plan.reason if design.converged or "enough" not in plan.reason else ""
            rows.append([design.name, plan.estimator, sizes, f"{design.model_runs:,}", why])
    header = ["Design", "Estimator", "Replicates × outer × inner", "Model runs", "Why"]
    folded: dict[str, Rows | str] = {"The plan for each design": Rows(header, rows, (2, 3))}
    checks = [_check_row(check) for check in result.designs[0].diagnostics]
    tables = _filled(Rows(["Check", "Value", "Result"], checks, (1,)))
    text = (
        f"The intervals aimed at a half-width of {figure(result.tolerance, 2)} nats. These are the"
        " first design's checks; sizes are in nats or in draws."
    )
    return Section("diagnostics", "Diagnostics", [text], tables, folded=folded)


def ranking_sections(result: RankingRecord, unit: Unit) -> list[Section]:
    analysis = result.analysis or Analysis()
    decided = result.verdict != "undecided"
    design = "The design" if decided else f"“{result.designs[0].name}”, listed first,"
    advice = [_slack(result, analysis, unit), _sensitivity(analysis, unit)] if decided else []
    return [
        _verdict(result, unit),
        Section("design", f"{design} and its likely readings"),
        _ranking(result, unit),
        _learning(result, analysis),
        *advice,
        _search(result, unit),
        Section("notes", "Left out", analysis.notes),
        _diagnostics(result),
        to_repeat(result),
    ]
