"""The file of records, and how a build applies them. Nothing is measured here."""

import json
import logging
import random
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import relax, s_tir, te, topi
from tvm.relax import op
from tvm.s_tir import meta_schedule as ms

import tvmx
from executing import compiled, floats, module_of, type_of
from irregular import kernel, loops_of
from tvmx.driver import run_phases
from tvmx.pipeline import phases_before_records
from tvmx.records.candidate import Candidate, with_schedule
from tvmx.records.journal import FILE_NAME, Trial, open_journal, read_histories
from tvmx.records.workload import Workload
from tvmx.target import resolve_target
from tvmx.tuning import load_database
from tvmx.tuning.options import OptionSearch
from tvmx.tuning.task import find_tasks
from tvmx.tuning.traces import TraceSearch

X, W = floats(24, 32), floats(32, 48)
LAYER = module_of(lambda x: op.nn.relu(op.matmul(x, relax.const(W))), type_of(X))
DEFAULT = Trial(Candidate(), 1.0, kept=True)
CUDA = {"kind": "cuda", "arch": "sm_90"}


def tasks_of(mod, journal, target="llvm"):
    target = resolve_target(target)
    return find_tasks(run_phases(mod, target, phases_before_records(target)), target, journal, 0)[0]


def record(folder, search, mod=LAYER, target="llvm"):
    """Write the default and a winner that `search` proposes."""
    with open_journal(folder) as journal:
        (task,) = tasks_of(mod, journal, target)
        winner = getattr(task, search).propose([DEFAULT] if search == "options" else [])
        for trial in (DEFAULT, Trial(winner, 0.5, kept=True)):
            journal.add(task.name, task.workload, trial)
    return folder


def report(database, mod=LAYER, target="llvm"):
    (kernel,) = tvmx.explain(mod, target, database)
    return kernel


@pytest.mark.parametrize(("search", "detail"), [("options", "chose"), ("traces", "trace")])
def test_a_winner_is_applied_and_keeps_nan(tmp_path, search, detail):
    database = load_database(record(tmp_path, search))
    found = report(database)
    assert (found.origin, found.records) == ("tuned", 2)
    assert detail in found.detail
    x = X.copy()
    x[3, 5] = np.nan
    got = compiled(LAYER, lambda *args: tvmx.build(*args, database=database))(x)
    np.testing.assert_allclose(got, np.maximum(x @ W, 0), atol=1e-4)
    assert report(database) == found


def test_an_unrolled_maximum_compiles_and_keeps_nan():
    x = te.placeholder((4, 16), name="x")
    func = te.create_prim_func([x, x - topi.max(x, axis=1, keepdims=True)])
    schedule = s_tir.Schedule(s_tir.renew_defs(func))
    largest, difference = schedule.get_child_blocks(schedule.get_sblock("root"))
    rows = schedule.get_loops(difference)[0]
    schedule.compute_at(largest, rows)
    schedule.parallel(rows)
    schedule.annotate(rows, "pragma_auto_unroll_max_step", 512)
    schedule.annotate(rows, "pragma_unroll_explicit", 1)
    values, result = floats(4, 16), tvm.runtime.empty([4, 16])
    values[2, 0] = np.nan
    tvm.compile(with_schedule(func, schedule, resolve_target("llvm")), "llvm")(
        tvm.runtime.tensor(values), result
    )
    np.testing.assert_allclose(result.numpy(), values - values.max(1, keepdims=True))


def test_each_way_to_name_a_database(tmp_path):
    database = load_database(record(tmp_path, "traces"))
    union = ms.database.UnionDatabase(ms.database.MemoryDatabase(), database)
    for given in (tmp_path, str(tmp_path / FILE_NAME), union):
        assert report(given).origin == "tuned"
    with database:
        assert report(None).origin == "tuned"
    assert report(None).origin == "template"
    lowered = tvmx.get_pipeline("llvm", database)(LAYER)
    assert "MetaSchedule trace" in lowered.script()
    with pytest.raises(ValueError, match="need tvmx's own relax_pipeline"):
        tvmx.build(LAYER, "llvm", relax_pipeline="zero", database=database)
    with pytest.raises(TypeError, match="Database or a path"):
        report(3)
    with pytest.raises(FileNotFoundError, match="no tuning records"):
        report(tmp_path / "missing")


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "core2"}, "another target"),
        ({"kind": "llvm", "num-cores": 977}, "thread count"),
    ],
)
def test_a_record_for_another_machine_is_not_applied(tmp_path, caplog, target, reason):
    found = report(record(tmp_path, "traces", target=target))
    assert (found.origin, found.records) == ("template", 0)
    assert reason in found.detail
    assert reason in caplog.text


def test_records_of_other_kernels_get_a_warning(tmp_path, caplog):
    assert report(record(tmp_path, "options"), module_of(op.exp, type_of(X))).records == 0
    assert "no tuning record matches" in caplog.text


def test_only_a_kept_trial_can_be_the_fastest(tmp_path):
    with open_journal(tmp_path) as journal:
        (task,) = tasks_of(LAYER, journal)
        lucky, slow, wrong = (task.traces.propose([]) for _ in range(3))
        for trial in (DEFAULT, Trial(lucky, 0.1), Trial(slow, 2.0), Trial(wrong, error="wrong")):
            journal.add(task.name, task.workload, trial)
    found = report(tmp_path)
    assert (found.origin, found.records) == ("template", 2)


def test_decisions_that_the_template_lacks_are_all_dropped(tmp_path):
    file = record(tmp_path, "options") / FILE_NAME
    *lines, last = file.read_text().splitlines()
    entry = json.loads(last)
    entry["decisions"]["bygone"] = "1"
    file.write_text("\n".join([*lines, json.dumps(entry)]))
    found = report(tmp_path)
    assert found.origin == "template"
    assert "options that this release of tvmx lacks" in found.detail


def test_a_record_of_stock_tuning_matches_despite_its_attributes():
    func = kernel(["map", "map"])
    stored = ms.tune_context._normalize_mod(func.with_attr("op_pattern", 8))
    schedule = s_tir.Schedule(s_tir.renew_defs(stored["main"]))
    schedule.vectorize(schedule.get_loops("b1")[1])
    database, target = (
        ms.database.MemoryDatabase(),
        tvm.target.Target({"kind": "llvm", "num-cores": 977}),
    )
    workload = database.commit_workload(stored)
    for trace, seconds in ((s_tir.Schedule(stored).trace, 1e10), (schedule.trace, 1e-3)):
        database.commit_tuning_record(ms.database.TuningRecord(trace, workload, [seconds], target))
    tuned = tvmx.get_pipeline("llvm", database)(tvm.IRModule({"main": func}))["main"]
    assert loops_of(tuned) == ["vectorized"]
    assert report(database, func).records == 1


def test_a_cuda_record_is_applied_and_no_rule_touches_it(tmp_path):
    mod = module_of(op.matmul, type_of(X), type_of(W))
    database = load_database(record(tmp_path, "traces", mod, CUDA))
    found = report(database, mod, CUDA)
    assert (found.origin, found.detail, found.records) == ("tuned", "MetaSchedule trace", 2)
    assert report(database, mod, {**CUDA, "arch": "sm_80"}).records == 0
    assert tvmx.build(mod, CUDA, database=database).mod.imports


def test_the_cache_key_covers_the_records(tmp_path, cache_folder):
    def origin(**options):
        return tvmx.compile(LAYER, **options).manifest.kernels[0].origin

    file = record(tmp_path, "options") / FILE_NAME
    assert [origin(), origin(database=tmp_path)] == ["template", "tuned"]
    with load_database(tmp_path):
        assert origin() == "tuned"
    assert origin(database=load_database(tmp_path)) == "tuned"
    assert len(list(cache_folder.iterdir())) == 3
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:-1]))
    assert origin(database=tmp_path) == "template"


def test_a_file_cut_anywhere_keeps_its_whole_lines(tmp_path, caplog):
    file = record(tmp_path, "traces") / FILE_NAME
    whole, draw = file.read_bytes(), random.Random(0)
    ((key, history),) = read_histories(file).items()
    for size in [0, 3, len(whole) - 2, *draw.sample(range(len(whole) - 1), 12)]:
        file.write_bytes(whole[:size])
        caplog.clear()
        with open_journal(tmp_path) as journal:
            journal.add("again", history.workload, DEFAULT)
        is_torn = size > 0 and b"\n" not in whole[size - 1 : size + 1]
        assert ("torn or damaged" in caplog.text) == is_torn
        finished = max(whole[: size + 1].count(b"\n") - 1, 0)
        assert read_histories(file)[key].trials == [*history.trials[:finished], DEFAULT]


def test_other_files_are_refused_and_left_alone(tmp_path):
    file = tmp_path / FILE_NAME
    for text, message in [('{"tvmx_records": 2}\n', "upgrade tvmx"), ("a,b\n", "is not a file of")]:
        file.write_text(text)
        with pytest.raises(ValueError, match=message), open_journal(tmp_path):
            pass
        assert file.read_text() == text


def test_format_1_still_opens(caplog):
    target = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "x86-64-v3", "num-cores": 2}
    database = load_database(Path(__file__).with_name("format_1.jsonl"))
    found = report(database, kernel(["gather", "update"]), target)
    assert (found.origin, found.records) == ("tuned", 2)
    assert not [r for r in caplog.records if r.levelno >= logging.WARNING]


def test_a_second_run_waits_for_the_first(tmp_path, caplog):
    with open_journal(tmp_path), pytest.raises(TimeoutError, match="another run"):
        tvmx.tune(LAYER, "llvm", tmp_path, seconds=0.01)
    assert "waiting for another run" in caplog.text


def test_trials_follow_the_time(tmp_path):
    def body(*xs):
        return relax.Tuple([*map(op.exp, xs), op.log(xs[0])])

    with open_journal(tmp_path) as journal:
        tasks = tasks_of(module_of(body, *[type_of(X)] * 3), journal)
    assert sorted(task.calls for task in tasks) == [1, 3]
    for task in tasks:
        task.history.trials.append(DEFAULT)
    for _ in range(20 * sum(task.calls for task in tasks)):
        task = max(tasks, key=lambda task: task.priority)
        task.history.trials.append(Trial(Candidate({"tile": "any"}), 2.0))
    assert all(abs(len(task.trials) - 20 * task.calls) <= 2 for task in tasks)


def product():
    a, b = te.placeholder((48, 64), name="a"), te.placeholder((64, 32), name="b")
    return Workload.of(te.create_prim_func([a, b, topi.matmul(a, b)]), (), resolve_target("llvm"))


def test_options_build_on_the_leader_and_never_repeat():
    search, trials = OptionSearch(product()), [DEFAULT]
    trials.append(Trial(search.propose(trials), 0.5))
    while candidate := search.propose(trials):
        trials.append(Trial(candidate, 2.0))
    proposed = [frozenset(trial.candidate.decisions.items()) for trial in trials]
    assert len(set(proposed)) == len(proposed)
    added = [decision for decisions in proposed[2:] for decision in decisions - proposed[1]]
    assert any(decisions > proposed[1] for decisions in proposed)
    assert len(added) == len(set(added)), "a change that was slow is not tried again"


def test_an_option_that_breaks_the_template_is_left_to_a_worker(monkeypatch):
    search = OptionSearch(product())
    assert search.has_template
    monkeypatch.setattr("tvmx.tuning.options.generate", lambda *_: 1 / 0)
    assert search.propose([DEFAULT]).decisions


def test_the_trace_search_learns():
    def lanes(candidate):
        return candidate.trace[1][1][1][-1]  # the innermost factor of the columns

    search, trials = TraceSearch(product(), seed=0), []
    for _ in range(56):
        candidate = search.propose(trials)
        tiled = len(candidate.trace[1]) > 1 and isinstance(candidate.trace[1][1][1], list)
        trials.append(Trial(candidate, 1 / lanes(candidate) if tiled else 1.0))
    first, last = ([trial.seconds for trial in part] for part in (trials[:8], trials[-8:]))
    assert np.median(last) < np.median(first)
    assert search._model.booster is not None
