"""Plug-ins that move, exit, hang or keep state, and surroundings that are missing."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from support import LINE, assert_holds, command, run, written

import boed
from boed.execution import runner, watchdog

OWN = LINE.replace("slope * x", "f(slope, x)") + (
    '[functions]\nf = { python = "own.py:f", vectorized = true }\n'
)
FAR = 1.1513  # log(1 + 3^2) / 2
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and a shell")


def scenario(folder, at_import="", when_called="pass"):
    code = f"import os, subprocess, time\n{at_import}\ndef f(slope, x):\n    {when_called}\n"
    return written(folder, own_toml=OWN, own_py=code + "    return slope * x\n")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(watchdog, "_PATIENCE", 0.2)


def test_a_plugin_keeps_its_working_folder_and_moves_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "away" / "deeper").mkdir(parents=True)
    wander = "os.chdir('deeper' if os.path.basename(os.getcwd()) == 'away' else '../deeper')"
    scenario(tmp_path, "os.chdir('away')", wander)
    written(tmp_path, more_csv="name,x\nmiddle,2\n")
    result = boed.rank(boed.load("own.toml", candidates="more.csv"), checkpoint="kept", workers=1)
    result.save("out", report=False)
    assert Path.cwd() == tmp_path
    assert len(boed.load_result("out/result.json")) == 3
    assert [path.name for path in (tmp_path / "away").rglob("*")] == ["deeper"]


@pytest.mark.parametrize("status", [0, 100])
def test_a_plugins_exit_is_a_failure_however_it_is_named(tmp_path, status):
    scenario(tmp_path, f"os._exit({status})")
    written(tmp_path, own_txt=OWN.replace(".py:", r".\u0070y:").encode("utf-16"))
    done = run(tmp_path, "rank", "own.txt")
    assert done.returncode == 1
    assert f"exit status {status}" in done.stderr


@posix
@pytest.mark.parametrize("hang", ["time.sleep(600)", "while True: pass"])
def test_the_clock_ends_a_hung_call(tmp_path, impatient, hang):
    with pytest.raises(boed.RunError, match=r"own\.py, line 4.*did not return"):
        boed.rank(boed.load(scenario(tmp_path, when_called=hang)), max_seconds=0.1)


def test_the_clock_ends_a_hung_worker(tmp_path, impatient, monkeypatch):
    monkeypatch.setattr(runner, "_WORTH_PROCESSES", 0)
    problem = boed.load(scenario(tmp_path))
    before = {*psutil.Process().children()}
    with (
        pytest.raises(boed.RunError, match="did not return"),
        runner.Runner(problem, runner.Settings(workers=2, max_seconds=0.1)) as sharing,
    ):
        sharing.map(runner.time.sleep, [600, 600], 1e9)
    left = {*psutil.Process().children()} - before
    assert all("resource_tracker" in " ".join(process.cmdline()) for process in left)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux lets a process adopt orphans")
def test_the_clock_ends_an_import_that_hears_no_signal_and_all_it_started(tmp_path):
    scenario(tmp_path, "os.system('echo $$ > pid; exec sleep 600')")
    done = run(tmp_path, "rank", "own.toml", "--max-seconds", "0.1")
    assert done.returncode == 1
    assert "did not return" in done.stderr
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_check_says_what_it_had_no_time_for(tmp_path):
    scenario(tmp_path, when_called="time.sleep(0.01 * len(slope))")
    written(tmp_path, many_csv="x\n" + "1\n" * 5000)
    done = run(tmp_path, "check", "own.toml", "--candidates", "many.csv", "--max-seconds", "5")
    assert done.returncode == 0
    assert "Running the model at candidate" in done.stderr
    assert "of the 5,002 candidates" in done.stderr


@posix
@pytest.mark.parametrize("closing", [">&- 2>&- <&-", "2>&1 | true"])
def test_results_are_written_with_no_one_to_tell(tmp_path, closing):
    scenario(tmp_path, when_called="print('chatter', flush=True)")
    line = f'{{ "$@"; echo $? > status; }} {closing}'
    arguments = command("rank", "own.toml", "--out", "out", "--no-report", "--json")
    subprocess.run(["sh", "-c", line, "sh", *arguments], cwd=tmp_path, timeout=300)
    assert (tmp_path / "status").read_text() == "0\n"
    assert_holds(boed.load_result(tmp_path / "out" / "result.json").best, FAR)


def test_a_notebooks_backend_troubles_neither_report_nor_plugin(tmp_path):
    scenario(tmp_path, "import matplotlib.pyplot as plt; plt.figure()")
    environment = os.environ | {"MPLBACKEND": "module://not_installed.backend_inline"}
    done = run(tmp_path, "rank", "own.toml", "--out", "out", env=environment)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out" / "report.html").exists()


STATEFUL = """
import time
time.sleep(0.1)
kept = {}

def f(slope, x):
    kept["slope"] = slope
    time.sleep(1e-4)
    kept["result"] = kept["slope"] * x
    return kept["result"]
"""


def test_a_plugin_with_state_is_right_on_a_threaded_dask_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    problem = boed.load(written(tmp_path, own_toml=OWN, own_py=STATEFUL))
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=4, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        shared = boed.rank(problem, scheduler=cluster.scheduler_address)
    assert_holds(shared.best, FAR)
    assert shared.designs == boed.rank(problem, workers=1).designs


def test_a_plugin_with_state_is_right_on_the_callers_threads(tmp_path):
    path = written(tmp_path, own_toml=OWN, own_py=STATEFUL)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: boed.rank(boed.load(path), workers=1), range(4)))
    for result in results:
        assert_holds(result.best, FAR)
