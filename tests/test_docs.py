"""The manual's examples run, and its links lead somewhere."""

import re

import pytest
from support import ROOT

import boed
import boed.estimators
from boed.bundled import copy_example

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(toml|python|csv)(?: title=(\S+))?\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    """A block with a title is a file, which later blocks may use."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(
        boed.estimators.ESTIMATORS, "batch", None
    )  # so that it is removed afterwards
    del boed.estimators.ESTIMATORS["batch"]
    for name in ("pharmacokinetics", "psychometric", "nonlinear"):
        copy_example(name, tmp_path)
    blocks, names = BLOCK.findall(page.read_text("utf-8")), {}
    for _, title, text in blocks:
        if title:
            (tmp_path / title).write_text(text, "utf-8")
    for language, title, text in blocks:
        if language == "toml":
            assert boed.check(boed.load(title)).values
        elif language == "python" and not title:
            exec(text, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
