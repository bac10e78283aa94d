"""Workers, slow simulators, stopping and resuming."""

import json
import signal
import subprocess
import time

import pytest
from support import LINE, bundled, command, line, run, written

import boed

SLOW = LINE.replace("slope * x", "f(slope, x)") + '[functions]\nf = "own.py:f"\n'
SIMULATOR = """
import os, time

def f(slope, x):
    time.sleep(0.002)
    with open(os.path.join(os.path.dirname(__file__), "calls.log"), "a") as log:
        log.write(f"{slope!r} {x!r}\\n")
    print("a chatty simulator")
    return slope * x
"""


@pytest.fixture
def slow(tmp_path):
    written(tmp_path, slow_toml=SLOW, own_py=SIMULATOR, calls_log="")
    return tmp_path


def calls(folder):
    return (folder / "calls.log").read_text().splitlines()


def ranked(folder, *options):
    done = run(folder, "rank", "slow.toml", "--json", "--no-report", *options)
    assert done.returncode == 0, done.stderr[-500:]
    return json.loads(done.stdout)["designs"]


def stopped(folder, number):
    process = subprocess.Popen(
        command("rank", "slow.toml", "--out", "out"),
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while len(calls(folder)) < 1500 and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(number)
    status = process.wait(60)
    time.sleep(1)
    return status


def test_one_seed_gives_one_answer_on_any_workers():
    distributed = pytest.importorskip("distributed")
    problem, options = bundled("pharmacokinetics"), {"seed": 5, "tolerance": 0.008}
    alone = boed.rank(problem, workers=1, **options).designs
    assert boed.rank(problem, workers=2, **options).designs == alone
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        assert boed.rank(problem, scheduler=cluster.scheduler_address, **options).designs == alone
    assert boed.rank(problem, seed=6, tolerance=0.008).designs != alone


def test_a_search_too_is_the_same_on_any_workers():
    first, second = (
        boed.search(bundled("pharmacokinetics"), effort=0.2, workers=workers).designs
        for workers in (1, 2)
    )
    assert first == second


def test_a_slow_model_is_planned_for_and_no_run_is_repeated(slow):
    notes = []
    result = boed.rank(
        boed.load(slow / "slow.toml"), workers=1, max_model_runs=2500, progress=notes.append
    )
    assert len(calls(slow)) - 2 == len({*calls(slow)}) <= 2498  # two test that it is repeatable
    assert result.best.eig == pytest.approx(1.1513, abs=0.03)
    assert any("A model run takes" in note.stage for note in notes)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_killed_run_resumes_to_the_same_result_unless_the_model_changed(slow):
    whole = ranked(slow, "--workers", "1")
    total = len(calls(slow))
    written(slow, calls_log="")
    assert stopped(slow, signal.SIGKILL) == -signal.SIGKILL
    checkpoint = (slow / "out" / "unfinished.sqlite").read_bytes()
    written(slow, calls_log="")
    assert ranked(slow, "--out", "out", "--resume") == whole
    assert len(calls(slow)) < total - 500
    (slow / "out" / "unfinished.sqlite").write_bytes(checkpoint)
    written(slow, own_py=SIMULATOR.replace("slope * x", "slope * x / 2"))
    assert ranked(slow, "--out", "out", "--resume")[0]["eig"] == pytest.approx(0.5893, abs=0.03)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_ctrl_c_writes_a_partial_ranking(slow):
    assert stopped(slow, signal.SIGINT) == 1
    result = boed.load_result(slow / "out" / "result.json")
    assert result.partial
    assert result.best.name == "far"
    assert "stopped early" in (slow / "out" / "report.html").read_text("utf-8")


@pytest.mark.parametrize("crash", ["os._exit(0)", "os.abort() if abs(slope) > 3.5 else slope * x"])
def test_a_crashing_plugin_gives_a_message_and_loses_nothing(slow, crash):
    earlier = boed.rank(line(), [{"x": 1}]).save(slow / "out", report=False) / "result.json"
    before = earlier.read_bytes()
    written(slow, own_py=SIMULATOR.replace("slope * x", crash))
    done = run(slow, "rank", "slow.toml", "--out", "out", "--workers", "2")
    assert done.returncode == 1
    assert "own" in done.stderr.split("Error: ")[-1]
    assert earlier.read_bytes() == before


def test_a_lost_worker_is_replaced(slow):
    once = (
        "slope * x if abs(slope) < 3.5 or os.path.exists('died') else (open('died', 'w').close(),"
        " os._exit(1))"
    )
    written(slow, own_py=SIMULATOR.replace("slope * x", once))
    assert ranked(slow, "--workers", "2")[0]["converged"]
    assert (slow / "died").exists()


def test_work_is_not_reused_once_a_module_beside_the_plug_in_has_changed(tmp_path):
    def fingerprint(gain):
        own = "from gains import GAIN\n\ndef f(slope, x):\n    return GAIN * slope * x\n"
        written(tmp_path, slow_toml=SLOW, own_py=own, gains_py=f"GAIN = {gain}\n")
        return boed.load(tmp_path / "slow.toml").fingerprint

    assert fingerprint(1) == fingerprint(1) != fingerprint(2)
