"""A folder of results never loses a file that is the user's, or another run's."""

import json
import re
import subprocess
import sys

import pytest
from support import LINE, ROOT, written
from typer.testing import CliRunner

import boed
from boed.cli.commands import app
from boed.output.folder import FIGURE, OutputFolder

RANK = "rank", "line.toml", "--out", "out"


def invoke(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    boed.rank(boed.load(written(folder, line_toml=LINE))).save(folder / "out")
    return {path.relative_to(folder): content for path, content in contents(folder).items()}


@pytest.fixture
def out(tmp_path, monkeypatch, finished):
    """A folder that a run has written."""
    monkeypatch.chdir(tmp_path)
    for path, content in finished.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "out"


def forget_checksums(folder):
    for path in folder.glob(".boed*"):
        path.unlink()


def assert_refused(out, name, *arguments):
    before, done = contents(out), invoke(*arguments)
    assert done.exit_code == 2
    assert name in done.stderr.replace("\\", "/")
    assert contents(out) == before


@pytest.mark.parametrize(
    "name", ["report.html", "ranking.csv", "result.json", "figures/cost.pdf", "unfinished.sqlite"]
)
def test_a_users_file_is_refused_before_the_work(out, name, monkeypatch):
    monkeypatch.setattr(boed, "rank", lambda *_, **__: pytest.fail("work began"), raising=False)
    (out / name).write_text("mine")
    assert_refused(out, name, *RANK)


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("name", ["report.html", "figures/ranking.svg", "figures/ranking.pdf"])
def test_an_edited_file_is_kept_by_every_way_of_writing(out, name, listed):
    if not listed:
        forget_checksums(out)
    with (out / name).open("a") as file:
        file.write("a note")
    assert_refused(out, name, *RANK)
    with pytest.raises(boed.InputError, match=name.split("/")[-1]):
        boed.load_result(out / "result.json").save(out)
    assert invoke(*RANK, "--no-report").exit_code == 0
    assert (out / name).read_bytes().endswith(b"a note")


def test_drawing_again_keeps_an_edited_report(out):
    written(out, report_html="mine")
    assert_refused(out, "report.html", "report", "out")


def test_a_runs_own_input_is_kept_but_a_copy_of_it_may_be_read(out):
    assert_refused(out, "ranking.csv", *RANK, "--candidates", "out/ranking.csv")
    with pytest.raises(boed.InputError, match="reads this file"):
        boed.rank(boed.load("line.toml", candidates="out/ranking.csv")).save(out)
    assert invoke(*RANK, "--no-report", "--seed", "1").exit_code == 0
    written(out.parent, copy_csv=(out / "ranking.csv").read_bytes())
    assert invoke(*RANK, "--no-report", "--candidates", "copy.csv").exit_code == 0


def test_a_folder_without_checksums_is_reused_and_loses_no_edit(out):
    forget_checksums(out)
    edited = (out / "report.html").read_bytes().replace(b"A line", b"My line")
    written(out, report_html=edited)
    written(out / "figures", mine_svg="mine")
    assert invoke(*RANK, "--no-report", "--seed", "1").exit_code == 0
    assert json.loads((out / "result.json").read_bytes())["provenance"]["options"]["seed"] == 1
    assert (out / "earlier-report.html").read_bytes() == edited
    assert [path.name for path in (out / "figures").iterdir()] == ["mine.svg"]


def test_every_figure_is_one_that_is_checked_before_the_work():
    code = "".join(path.read_text("utf-8") for path in (ROOT / "boed" / "report").glob("*.py"))
    names = re.findall(r'"([\w{}-]+)"(?:\] =|:) Drawing\(', code)
    assert len(names) > 10
    assert [n for n in names if not FIGURE.fullmatch(f"figures/{n.format(number=1)}.svg")] == []


def test_a_folder_in_use_is_refused_until_its_run_is_killed(out):
    script = (
        "import pathlib; from boed.output.folder import OutputFolder\n"
        "with OutputFolder(pathlib.Path('out')).claimed([]): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as first:
        first.stdout.readline()
        written(out, unfinished_sqlite="")
        assert_refused(out, "another run", *RANK)
        first.kill()
        first.wait()
    assert invoke(*RANK, "--no-report").exit_code == 0


def test_a_write_that_is_cut_short_leaves_the_folder_usable(out, monkeypatch):
    replace = type(out).replace

    def fail_on_the_table(path, target):
        if target.name == "ranking.csv":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(out), "replace", fail_on_the_table)
        OutputFolder(out).write({"result.json": b"new", "ranking.csv": b"new"})
    assert invoke(*RANK, "--no-report").exit_code == 0
