"""A report as one offline HTML page, with its figures also as files."""

import base64
from functools import cache

import jinja2

from boed.output.conclusion import conclusion
from boed.output.wording import Unit, main_rows
from boed.report.design_figures import design_drawings
from boed.report.method_figures import comparison_drawings, study_drawings
from boed.report.method_sections import comparison_sections, study_sections
from boed.report.ranking_figures import ranking_drawings
from boed.report.ranking_sections import ranking_sections
from boed.report.section import Section
from boed.report.style import Drawing
from boed.results import ComparisonRecord, RankingRecord, Stored, StudyRecord


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("boed.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _contents(result: Stored, unit: Unit) -> tuple[list[Section], dict[str, Drawing]]:
    if isinstance(result, RankingRecord):
        drawings = ranking_drawings(result, unit) | design_drawings(result, unit)
        return ranking_sections(result, unit), drawings
    if isinstance(result, ComparisonRecord):
        return comparison_sections(result, unit), comparison_drawings(result, unit)
    assert isinstance(result, StudyRecord)
    return study_sections(result), study_drawings(result)


def figures(result: Stored, unit: Unit) -> dict[str, Drawing]:
    return _contents(result, unit)[1]


def report_files(result: Stored, unit: Unit) -> dict[str, bytes]:
    sections, drawings = _contents(result, unit)
    files = {
        f"figures/{name}.{suffix}": content
        for name, drawing in drawings.items()
        for suffix, content in drawing.files().items()
    }
    images = {name: base64.b64encode(files[f"figures/{name}.svg"]).decode() for name in drawings}
    template = _templates().get_template("report.html")
    page = template.render(title=result.title, sections=sections, drawings=drawings, images=images)
    return {**files, "report.html": page.encode()}


def notebook_table(result: Stored) -> str:
    found = conclusion(result, Unit()) if isinstance(result, RankingRecord) else None
    template = _templates().get_template("notebook.html")
    return template.render(conclusion=found, table=main_rows(result, Unit(), 50))
