"""Real searches. Each starts several processes, so each test checks much."""

import functools
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import psutil
import pytest
import tvm
from tvm import s_tir, te
from tvm.relax import op
from typer.testing import CliRunner

import tvmx
from executing import module_of, symbolic
from irregular import kernel, results
from onnx_graphs import dense
from tvmx.records.candidate import Candidate
from tvmx.records.journal import FILE_NAME, read_histories
from tvmx.records.workload import Workload
from tvmx.target import resolve_target
from tvmx.tuning import measure
from tvmx.tuning.artifact import build_artifact
from tvmx.tuning.inputs import Inputs
from tvmx.tuning.processes import Job
from tvmx.tuning.rounds import Rounds
from tvmx_cli import app


@pytest.fixture(autouse=True)
def one_builder(monkeypatch):
    monkeypatch.setattr("tvmx.tuning.tuner._MOST_BUILDERS", 1)


def trials_in(folder):
    return [t for history in read_histories(folder / FILE_NAME).values() for t in history.trials]


def workers_left():
    """Other tests leave the standard library's fork server behind."""
    return [p for p in psutil.Process().children() if "multiprocessing" not in str(p.cmdline())]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_crash_a_hang_and_ctrl_c_cost_one_trial_each(tmp_path, monkeypatch, capsys):
    mishaps = {
        2: Job(functools.partial(signal.raise_signal, signal.SIGKILL), 60),
        3: Job(functools.partial(time.sleep, 600), 0.01),
        5: Job(functools.partial(os.kill, os.getpid(), signal.SIGINT), 60),
    }
    jobs, make_job = iter(range(99)), Rounds._job
    monkeypatch.setattr(Rounds, "_job", lambda *args: mishaps.get(next(jobs)) or make_job(*args))
    func, handler = (
        kernel(["reduce"]),
        signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    with pytest.raises(KeyboardInterrupt):
        tvmx.tune(func, "llvm", tmp_path, max_trials=99)
    signal.signal(signal.SIGINT, handler)
    assert not workers_left()
    assert [trial.error for trial in trials_in(tmp_path)] == [
        *(None, None),
        *("running: crashed (Killed)", "running: gave no answer in 0 s"),
        None,
    ]

    # These trials are on record already, so this measures nothing.
    database = tvmx.tune(func, "llvm", tmp_path, max_trials=4)
    assert len(trials_in(tmp_path)) == 5
    assert "2 failed" in capsys.readouterr().out
    assert tvmx.explain(func, "llvm", database)[0].records
    tuned, plain = tvmx.build(func, "llvm", database=database), tvm.compile(func, "llvm")
    np.testing.assert_equal(results(tuned["main"], 48, 16), results(plain["main"], 48, 16))


def test_the_command_resumes_after_kill_9(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(), "dense.onnx")
    shared, folder = ["dense.onnx", "--shape", "x=40x4", "--json"], tmp_path / "dense.tuning"
    start = (
        "import sys; sys.modules['torch'] = None; import tvmx, tvmx_cli;"
        "tvmx.tuning.tuner._MOST_BUILDERS = 1; tvmx_cli.app()"
    )
    with subprocess.Popen([sys.executable, "-c", start, "tune", *shared]) as run:
        while not (folder / FILE_NAME).exists() or len(trials_in(folder)) < 2:
            assert run.poll() is None
            time.sleep(0.1)
        workers = psutil.Process(run.pid).children()
        run.kill()
    deadline = time.monotonic() + 60
    while any(map(is_alive, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.05)

    def command(*words):
        return json.loads(CliRunner().invoke(app, [*words, *shared]).stdout)

    before = trials_in(folder)
    (summary,) = command("tune", "--trials", str(len(before) + 1))["kernels"]
    after = trials_in(folder)
    assert (after[: len(before)], len(after)) == (before, len(before) + 2)
    assert len({repr(trial.candidate) for trial in after}) == len(after)
    assert summary["after"] <= summary["before"]
    assert sorted(path.name for path in folder.iterdir()) == [FILE_NAME, "workers.log"]
    assert "records: " in command("explain", "--database", str(folder))["kernels"][0]["detail"]


def test_a_wrong_candidate_is_refused_and_a_winner_must_win_twice(tmp_path, monkeypatch):
    x = te.placeholder((64,), name="x")
    third = te.compute((64,), lambda i: x[i] / 3, name="third")
    func = te.create_prim_func([x, te.compute((64,), lambda i: third[i] * 3, name="y")])
    workload, inputs = Workload.of(func, (), resolve_target("llvm")), Inputs.of(func)
    rounded, unrolled = (s_tir.Schedule(s_tir.renew_defs(workload.func)) for _ in range(2))
    rounded.unsafe_set_dtype("third", 0, "float16")
    unrolled.unroll(*unrolled.get_loops("y"))
    default, wrong, right = (
        build_artifact(workload.mod, str(workload.target), c, inputs, tmp_path / str(i), False)
        for i, c in enumerate([Candidate(), *map(Candidate.from_schedule, (rounded, unrolled))])
    )
    bench = measure.Bench(inputs, device=1, threads=None, cold=(0,), tracker=None, timeout=60)
    assert measure.time_default(bench, default).is_finite
    with pytest.raises(ValueError, match="parameter 1 is off by"):
        measure.challenge(bench, default, default, wrong)

    def wins(first, rematch):
        races = (np.array([ratios, np.ones(len(ratios))]) for ratios in (first, rematch))
        monkeypatch.setattr(measure._Machine, "race", lambda *_: next(races))
        return measure.challenge(bench, default, default, right).won

    monkeypatch.setattr(measure, "_HOPELESS_SECONDS", 600)
    assert wins([0.9] * 3, [0.9] * 14 + [5])
    assert not wins([0.5] * 3, [0.99] * 15)
    assert not wins([0.5] * 3, [0.9] * 9 + [1.1] * 6)


@pytest.mark.parametrize(
    ("kinds", "most"),
    [(["scatter"], 47), (["scatter", "scatter across"], 15), (["row copy"], 1)],
)
def test_made_up_indices_span_the_axis_that_they_index(kinds, most):
    assert most * 0.8 <= Inputs.of(kernel(kinds)).array(1).max() <= most


def test_kernels_that_cannot_be_tuned_say_why(tmp_path, capsys):
    mod = module_of(op.exp, symbolic("n", 8))
    mod["own"] = kernel(["map"]).with_attrs({"tirx.is_scheduled": True, "global_symbol": "own"})
    assert len(tvmx.tune(mod, "llvm", tmp_path)) == 0
    table = capsys.readouterr().out
    assert "default: symbolic shapes" in table
    assert "default: already scheduled" in table


def test_the_time_budget_ends_the_search(tmp_path, capsys):
    tvmx.tune(kernel(["map"]), "llvm", tmp_path, seconds=0.01)
    assert "default: out of time" in capsys.readouterr().out
    assert not workers_left()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_trials": -1}, "max_trials must be"),
        ({"seconds": 0}, "seconds must be"),
        ({"rpc": "localhost"}, "HOST:PORT/KEY"),
        ({"target": "c"}, "LLVM or GPU"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        tvmx.tune(kernel(["map"]), work_dir=tmp_path / "new", **options)
    assert not (tmp_path / "new").exists()
