import errno
import json
import os
import subprocess
import sys

import pytest
from support import LINE, ROOT, run, written
from typer.testing import CliRunner

from boed.bundled import bundled_titles
from boed.cli.commands import app

STORED = ROOT / "tests" / "stored" / "format-1.json"


@pytest.fixture
def boed_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, line_toml=LINE)
    return lambda *arguments: CliRunner().invoke(
        app, list(map(str, arguments)), catch_exceptions=False
    )


def test_the_main_job_writes_its_three_files_and_prints_only_json(tmp_path):
    assert run(tmp_path, "example", "nonlinear").returncode == 0
    done = run(tmp_path, "run", "nonlinear.toml", "--json")
    (folder,) = (tmp_path / "reports").iterdir()
    assert {path.name for path in folder.glob("[!.]*")} == {
        "result.json",
        "ranking.csv",
        "report.html",
        "figures",
    }
    result = json.loads(done.stdout)
    assert result == json.loads((folder / "result.json").read_text("utf-8"))
    assert (result["format"], result["unit"], result["designs"][0]["design"]) == (
        1,
        "nats",
        {"d": 1},
    )
    fields = (
        "rank name origin design eig se interval score feasible tied_with_best converged warnings"
    )
    assert result["designs"][0].keys() >= {*fields.split()}


def test_help_loads_no_numerical_library():
    code = (
        "import sys, boed.cli.commands; print({'numpy', 'pydantic', 'rich'} & sys.modules.keys())"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == "set()\n"
    )


def test_runs_never_overwrite_one_another(boed_here, tmp_path):
    for _ in range(2):
        assert boed_here("rank", "line.toml", "--no-report").exit_code == 0
    assert len(list(tmp_path.glob("reports/line-*/result.json"))) == 2


@pytest.mark.parametrize("name", bundled_titles())
def test_every_example_can_be_copied_and_checked(boed_here, name):
    assert name in boed_here("example").output
    assert boed_here("example", name).exit_code == 0
    assert "The scenario is valid" in boed_here("check", f"{name}.toml").output


def test_an_example_never_replaces_an_edited_file(boed_here, tmp_path):
    path = written(tmp_path, nonlinear_toml="mine")
    assert boed_here("example", "nonlinear").exit_code == 2
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rank", "absent.toml"], "absent.toml: cannot be read"),
        (["rank", "line.toml", "--tolerance", "0"], "--tolerance"),
        (["run", "line.toml", "--search", "best"], "--search"),
        (["rank", "line.toml", "--out", "line.toml/out"], "cannot write to this folder"),
        (["rank", "line.toml", "--resume"], "no stopped run"),
        (["rank", "line.toml", "--max-model-runs", "3"], "budget is too small"),
        (["report", "line.toml"], "not valid JSON"),
        (["example", "pharmacokinetic"], "did you mean 'pharmacokinetics'"),
    ],
)
def test_bad_input_exits_with_two_and_leaves_nothing(boed_here, tmp_path, arguments, message):
    done = boed_here(*arguments)
    assert done.exit_code == 2
    assert message in done.stderr
    assert not list(tmp_path.glob("reports/*"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "newer"),
        ({"designs": [{"rank": 1}]}, "damaged"),
        ({"variables": []}, "damaged"),
    ],
)
def test_a_newer_or_damaged_result_is_refused(boed_here, tmp_path, change, message):
    stored = json.loads(STORED.read_text("utf-8"))
    done = boed_here("report", written(tmp_path, result_json=json.dumps(stored | change)))
    assert done.exit_code == 2
    assert message in done.stderr


def test_a_stored_result_of_format_one_is_drawn(boed_here, tmp_path):
    assert boed_here("report", STORED, "--out", "drawn", "--unit", "bits").exit_code == 0
    page = (tmp_path / "drawn" / "report.html").read_text("utf-8")
    assert "6.52" in page
    assert "What will be learned" in page
    assert len(page) < 2e6


def test_a_full_disk_keeps_the_earlier_result(boed_here, tmp_path, monkeypatch):
    boed_here("rank", "line.toml", "--out", "out", "--no-report")
    before = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    done = boed_here("rank", "line.toml", "--out", "out", "--no-report", "--seed", 1)
    assert done.exit_code == 1
    assert "no space left" in done.stderr
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_users_text_stays_text_everywhere(boed_here, tmp_path):
    name = r"=[bold]$\frac$<script>x</script>"
    written(
        tmp_path,
        line_toml=LINE.replace("far", f"'{name}'")
        .replace("A line", r"<b>\u001b[2J")
        .replace("4 }", "4, unit = '$\\bad$' }"),
    )
    done = boed_here("rank", "line.toml", "--out", "out")
    assert name in done.stdout
    assert "\x1b" not in done.stdout
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "<script>" not in page
    assert "<b>" not in page
    assert f",'{name}," in (tmp_path / "out" / "ranking.csv").read_text()
    assert r"$\frac$" in (tmp_path / "out" / "figures" / "ranking.svg").read_text("utf-8")


def test_a_plain_ranking_loads_none_of_the_slow_libraries():
    script = (
        "import sys, boed, support; boed.estimate(support.line(), {'x': 1});"
        " print({'scipy.stats', 'scipy.optimize', 'matplotlib', 'skopt'} & {*sys.modules})"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT / "tests", capture_output=True)
    assert done.stdout.strip() == b"set()", done.stderr
