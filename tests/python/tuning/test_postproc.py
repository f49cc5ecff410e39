import random
import sys
import types

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import s_tir, te, topi
from tvm.s_tir import meta_schedule as ms
from tvm.script import tirx as T

import tvmx
from irregular import KINDS, kernel, loops_of, results, run_backwards
from tvmx.records.workload import Workload, copy_of
from tvmx.target import resolve_target
from tvmx.tuning import Obstacle, ParallelVectorizeUnroll, Skips, Step
from tvmx.tuning.traces import TraceSearch

STOCK = ms.postproc.RewriteParallelVectorizeUnroll
TARGET = tvm.target.Target({"kind": "llvm", "num-cores": 2})


def requested(func, jobs=8, lanes=16, unroll=16):
    schedule = s_tir.Schedule(s_tir.renew_defs(func))
    root = schedule.get_sblock("root")
    for key, value in {"parallel": jobs, "vectorize": lanes, "unroll_explicit": unroll}.items():
        schedule.annotate(root, f"meta_schedule.{key}", value)
    return schedule


def rewritten(func, **request):
    schedule, skips = requested(func, **request), Skips()
    assert ParallelVectorizeUnroll(skips).apply(schedule)
    return schedule, skips.counts


def test_only_the_illegal_steps_are_skipped():
    func = kernel(["gather", "row update"])
    assert not STOCK().apply(requested(func))
    schedule, counts = rewritten(func)
    assert loops_of(schedule.mod["main"]) == ["parallel", "vectorized"]
    assert counts == {(Step.PARALLEL, Obstacle.REFUSED): 1}
    names = [inst.kind.name for inst in schedule.trace.insts]
    assert [names.count(name) for name in ("Fuse", "Parallel", "Vectorize")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("kind", "loops", "steps"),
    [
        ("scatter", ["vectorized"], [Step.PARALLEL]),
        ("scatter across", ["parallel"], [Step.VECTORIZE]),
        ("halve", [], [Step.PARALLEL, Step.VECTORIZE]),
        ("pipeline", ["vectorized", "vectorized"], [Step.PARALLEL]),
    ],
)
def test_a_dependence_that_tvm_accepts_is_found(kind, loops, steps):
    stock = requested(kernel([kind]))
    assert STOCK().apply(stock)
    assert len(loops_of(stock.mod["main"])) > len(loops)
    schedule, counts = rewritten(kernel([kind]))
    assert loops_of(schedule.mod["main"]) == loops
    assert set(counts) == {(step, Obstacle.DEPENDENCE) for step in steps}


def test_hidden_accesses_exits_and_odd_loops():
    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((16, 8), "int32"), y: T.Buffer((16, 8), "int32")):
        for a in range(16):
            with T.sblock("own row"):
                i = T.axis.spatial(16, a)
                T.reads()
                T.writes(y[i, 0:8])
                T.evaluate(T.call_extern("int32", "fill", T.address_of(y[i, 0])))
        for a in range(16):
            with T.sblock("any row"):
                i = T.axis.spatial(16, a)
                T.reads()
                T.writes(y[0:16, 0:8])
                T.evaluate(T.call_extern("int32", "fill", y.data, i))
        for a in range(16):
            with T.sblock("checked"):
                i = T.axis.spatial(16, a)
                assert x[i, 0] > 0, "negative"
                y[i, 0] = x[i, 0]
        for a in range(x[0, 0]):
            with T.sblock("counted"):
                i = T.axis.spatial(16, a)
                y[i, 1] = 0
        for a in range(16):
            with T.sblock("parallel inside"):
                i = T.axis.spatial(16, a)
                for c in T.parallel(8):
                    y[i, c] = x[i, c]

    schedule, counts = rewritten(main, lanes=-1)
    assert loops_of(schedule.mod["main"]) == ["parallel", "parallel"]
    assert schedule.mod["main"].body.block.body[0].kind == tvm.tirx.ForKind.PARALLEL
    assert counts == {
        (Step.PARALLEL, Obstacle.DEPENDENCE): 2,
        (Step.PARALLEL, Obstacle.EXTENT): 1,
        (Step.PARALLEL, Obstacle.BODY): 1,
    }


def test_a_reduction_that_is_updated_later_keeps_its_candidates():
    workload = Workload.of(kernel(["reduce", "update"]), (), resolve_target(TARGET))
    with pytest.raises(s_tir.ScheduleError):
        ms.postproc.RewriteReductionBlock().apply(s_tir.Schedule(copy_of(workload.mod)))
    search = TraceSearch(workload, seed=0)
    assert search.propose([])
    assert search.skips.counts[Step.DECOMPOSE, Obstacle.REFUSED]


def test_the_schedules_input_is_left_alone():
    func = kernel(["scatter", "scatter"])
    before, schedule = tvm_ffi.structural_hash(func), s_tir.Schedule(func)
    schedule.annotate(schedule.get_sblock("root"), "meta_schedule.vectorize", 16)
    ParallelVectorizeUnroll().apply(schedule)
    assert loops_of(schedule.mod["main"]) == ["vectorized", "vectorized"]
    assert tvm_ffi.structural_hash(func) == before


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_generated_kernels_compute_the_right_values(seed):
    draw = random.Random(seed)
    kinds = [*draw.sample(KINDS, draw.randint(0, 2)), KINDS[seed]]
    n, m = draw.choice([5, 12, 40]), draw.choice([4, 9, 32])
    func = kernel(kinds, n, m)
    request = {"jobs": draw.choice([4, 32, 512]), "lanes": draw.choice([8, 64])}
    schedule, _ = rewritten(func, **request)
    replayed = s_tir.Schedule(s_tir.renew_defs(func))
    schedule.trace.apply_to_schedule(replayed, remove_postproc=False)
    tvm.ir.assert_structural_equal(replayed.mod, schedule.mod)

    tuned = schedule.mod["main"]
    forms = {"plain": func, "tuned": tuned, "backwards": run_backwards(tuned)}
    forms = {k: s_tir.renew_defs(f).with_attr("global_symbol", k) for k, f in forms.items()}
    module = tvm.tirx.build(tvm.IRModule(forms), "llvm")
    for name in ("tuned", "backwards"):
        np.testing.assert_equal(results(module[name], n, m), results(module["plain"], n, m), kinds)


def regular_kernels():
    x, w = te.placeholder((1, 8, 14, 14), name="x"), te.placeholder((16, 8, 3, 3), name="w")
    a, b = te.placeholder((48, 96), name="a"), te.placeholder((96, 64), name="b")
    yield [a, b, topi.nn.relu(topi.matmul(a, b))]
    yield [x, w, topi.nn.conv2d_nchw(x, w, 1, 1, 1)]
    yield [x, topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "avg")]
    yield [a, topi.nn.softmax(a)]
    yield [a, topi.sum(a)]
    yield [a, topi.transpose(a)]
    yield [x, topi.exp(x)]


@pytest.mark.parametrize("tensors", list(regular_kernels()), ids=lambda tensors: tensors[-1].name)
def test_where_tvm_succeeds_the_result_is_the_same(tensors):
    workload = Workload.of(te.create_prim_func(tensors), (), resolve_target(TARGET))
    search, compared = TraceSearch(workload, seed=0), 0
    while compared < 8 and (candidate := search.propose([])):
        trace, forms = candidate.schedule(workload.mod).trace, []
        for postproc in (STOCK(), ParallelVectorizeUnroll()):
            schedule = s_tir.Schedule(copy_of(workload.mod))
            trace.apply_to_schedule(schedule, remove_postproc=True)
            assert postproc.apply(schedule)
            forms.append(schedule.mod)
        tvm.ir.assert_structural_equal(*forms)
        compared += 1
    assert compared
    assert not search.skips.counts


@pytest.fixture
def no_intrinsics(monkeypatch):
    """TuneContext imports them, which takes 20 s."""
    name = "tvm.s_tir.tensor_intrin"
    monkeypatch.setitem(sys.modules, name, types.ModuleType(name))


@pytest.mark.usefixtures("no_intrinsics")
def test_install_gives_a_stock_search_on_threads_its_candidates():
    def candidates():
        strategy = ms.search_strategy.EvolutionarySearch(
            population_size=8, init_min_unmeasured=2, genetic_num_iters=1
        )
        context = ms.TuneContext(
            kernel(["map", "update"]),
            target=TARGET,
            space_generator="post-order-apply",
            search_strategy=strategy,
            num_threads=2,
        ).clone()
        context.pre_tuning(max_trials=4)
        return context.generate_measure_candidates() or []

    before = Skips.shared().counts.get((Step.PARALLEL, Obstacle.REFUSED), 0)
    with tvmx.install():
        found = candidates()
    assert "parallel" in loops_of(found[0].sch.mod["main"])
    assert Skips.shared().counts[Step.PARALLEL, Obstacle.REFUSED] > before
    assert not candidates()


def test_the_global_function_makes_one():
    schedule = requested(kernel(["map"]))
    assert tvm.get_global_func("tvmx.postproc.ParallelVectorizeUnroll")().clone().apply(schedule)
    assert loops_of(schedule.mod["main"]) == ["parallel", "vectorized"]
