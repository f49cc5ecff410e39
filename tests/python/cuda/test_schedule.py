"""Which rule a GPU kernel gets, the limits that it keeps to, and the errors that it raises."""

import contextlib
import ctypes
import dataclasses
import re
import types

import numpy as np
import pytest
import tvm
from tvm import relax, s_tir, te, tirx, topi
from tvm.relax import op
from tvm.script import tirx as T

import tvmx
from executing import floats, module_of, symbolic, type_of
from gpu_cases import CASES, softmax
from tvmx.cuda import schedule
from tvmx.cuda.fallback import without_blocks
from tvmx.cuda.generate import by_templates, nest_by_nest
from tvmx.kernel.report import read_report
from tvmx.target import EARLY_LAUNCHES, describe_gpu
from without_gpu import cubins, emulator

CUDA = {"kind": "cuda", "arch": "sm_80"}
GPU = describe_gpu(tvm.target.Target(CUDA))


def evaluate(body, *arrays):
    return emulator.compiled(module_of(body, *map(type_of, arrays)))(*arrays)


def run(kernel, *arrays):
    tensors = [tvm.runtime.tensor(array, emulator.DEVICE) for array in arrays]
    tvmx.build(kernel, emulator.target())["main"](*tensors)
    return tensors[-1].numpy()


def detail(kernel, target=CUDA):
    (report,) = tvmx.explain(kernel, target)
    return f"{report.origin}: {report.detail}"


def te_kernel(shape, compute):
    x = te.placeholder(shape, "float32", "x")
    return te.create_prim_func([x, compute(x)])


def doubling(shape=(4096,)):
    return te_kernel(shape, lambda x: te.compute(shape, lambda *i: x(*i) * 2, "out"))


def test_a_rule_that_fails_gives_way_and_is_named():
    def raising(func, gpu):
        raise ValueError("no luck")

    def unbound(func, gpu):
        return without_blocks(func)

    def oversized(func, gpu):
        return by_templates(func, dataclasses.replace(gpu, max_threads=1024))

    def undefined(func, gpu):
        return func.with_body(tirx.Evaluate(tirx.Var("ghost", "int32")))

    rules = [raising, unbound, oversized, undefined, nest_by_nest]
    scheduled = schedule.schedule_kernel(
        doubling(), dataclasses.replace(GPU, max_threads=64), rules
    )
    assert read_report("", scheduled).detail == (
        "map, in vectors; raising raised no luck; "
        "unbound was rejected: the host writes out; "
        "oversized was rejected: a block has more than 64 threads; "
        "undefined was rejected: it uses ghost_ before defining it"
    )


def test_a_users_schedule_is_kept():
    plan = s_tir.Schedule(doubling((6, 32)))
    for loop, tag in zip(plan.get_loops("out"), ("blockIdx.y", "threadIdx.x"), strict=True):
        plan.bind(loop, tag)
    assert detail(plan.mod) == "user: already scheduled"
    x = floats(6, 32)
    np.testing.assert_array_equal(run(plan.mod, x, np.empty_like(x)), x * 2)


def test_the_fallback_keeps_dependent_loops_in_order():
    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((6, 50), "float32")):
        for i, j in T.grid(5, 50):
            x[i + 1, j] = T.max(x[i + 1, j], x[i, j])
        for j in range(49):
            x[0, j] = x[0, j + 1]

    assert detail(main).startswith("fallback: loop by loop, partly in one thread; no stage form")
    x = floats(6, 50)
    x[2, 3] = np.nan
    want = np.maximum.accumulate(x)
    want[0, :-1] = x[0, 1:]
    np.testing.assert_array_equal(run(main, x), want)


def test_a_kernel_that_needs_the_cpu_runs_there():
    kernel = te_kernel((3, 9), topi.sort)
    assert re.match("fallback: on the CPU; .*sort reads device memory", detail(kernel))
    x = floats(3, 9)
    np.testing.assert_array_equal(run(kernel, x, np.empty_like(x)), np.sort(x))


@pytest.mark.parametrize("name", ["matmul_symbolic", "softmax_columns"])
def test_blocks_take_turns_in_a_grid_that_is_too_small(name, monkeypatch):
    def tiny(target):
        return dataclasses.replace(describe_gpu(target), max_blocks=1, max_threads=256)

    monkeypatch.setattr(tvmx.cuda, "describe_gpu", tiny)
    case = CASES[name]
    got = emulator.compiled(case.module())(*case.inputs())
    np.testing.assert_allclose(got, case.expected(), rtol=0, atol=case.allowed_error())


def test_indices_are_as_wide_as_the_tensor_needs():
    def source(size):
        kernel = doubling((tirx.const(size, "int64"),))
        (text,) = cubins.cuda_sources(tvmx.build(kernel, CUDA).mod)
        return text[text.index(cubins.KERNELS_START) :]

    assert "int64_t" not in source(2**30)
    assert "int64_t" in source(2**32)
    assert "turn" in source(2**42)


def test_workspaces_follow_a_broadcast_at_run_time():
    def body(x, y):
        both = op.add(x, y)
        return relax.Tuple([op.sort(both), op.nn.softmax(both)])

    x, y, unknown = floats(3, 1), floats(1, 5), relax.TensorType(dtype="float32", ndim=2)
    ordered, weights = emulator.compiled(module_of(body, unknown, unknown))(x, y)
    np.testing.assert_array_equal(ordered, np.sort(x + y))
    np.testing.assert_allclose(weights, softmax(x + y), rtol=1e-5)


def test_workspaces_follow_a_pool_whose_extent_is_a_choice():
    def body(x):
        return op.nn.softmax(op.negative(op.nn.max_pool2d(x, [1, 1], [2, 1], ceil_mode=True)), 2)

    x = floats(1, 2, 5, 3)
    got = emulator.compiled(module_of(body, symbolic(1, 2, "n", 3)))(x)
    np.testing.assert_allclose(got, softmax(-x[:, :, ::2], 2), rtol=1e-5)


@pytest.mark.parametrize("bad", [5, -6])
def test_an_index_out_of_range_raises(bad):
    params = symbolic(5, 4), symbolic("n", dtype="int32")
    take, x = emulator.compiled(module_of(lambda x, i: op.take(x, i, 0), *params)), floats(5, 4)
    with pytest.raises(IndexError, match="take: an index is out of range for an axis of length 5"):
        take(x, np.array([0, bad, 1], "int32"))
    np.testing.assert_array_equal(take(x, np.array([-1, 2], "int32")), x[[-1, 2]])


def test_numbers_follow_the_cpus_rules():
    def body(x, small, tiny, targets):
        wrapped = op.add(small, small)
        return relax.Tuple(
            [
                op.max(x, 1),
                op.nn.relu(x),
                op.sort(x),
                op.less(wrapped, small),
                op.multiply(tiny, relax.const(tvm.runtime.tensor(np.array(1e-30)))),
                op.nn.pad(op.astype(small, "bfloat16"), [0, 1], pad_value=np.inf),
                op.negative(op.nonzero(targets)),
                op.nn.nll_loss(x, targets, reduction="none", ignore_index=0),
                op.multiply(op.astype(small, "int8"), relax.const(-11, "int8")),
            ]
        )

    x, small = floats(3, 200), np.array([200, 100], "uint8")
    x[0, 77], x[1] = np.nan, -np.inf
    got = evaluate(body, x, small, np.array([3.0]), np.array([0, 0, 5]))
    want = [
        x.max(1),
        x.clip(0),
        np.sort(x),
        small + small < small,
        [3.0 * 1e-30],
        [200, 100, np.inf],
        [[-2]],
        [0, 0, -x[2, 5]],
        small.astype("int8") * np.int8(-11),
    ]
    for actual, expected in zip(got, want, strict=True):
        np.testing.assert_array_equal(actual.astype("float64"), expected)


@pytest.mark.skipif(cubins.NVCC is None, reason=cubins.NO_NVCC)
def test_tvms_fast_math_option_changes_nothing_but_subnormals():
    names = "sin cos tan tanh sinh cosh asin acos atan asinh exp log sqrt rsqrt erf sigmoid"

    def body(x, y):
        binary = [op.power(x, y), op.divide(x, y), op.mod(x, y), op.atan2(x, y)]
        return relax.Tuple([getattr(op, name)(x) for name in names.split()] + binary)

    (source,) = cubins.cuda_sources(tvmx.build(module_of(body, *[symbolic(3)] * 2), CUDA).mod)
    fast, exact = (
        cubins.compile_source(source, "sm_80", "ptx", [option])[0].decode()
        for option in ("--use_fast_math", "--ftz=true")
    )
    assert fast == exact


def test_names_stay_out_of_the_source():
    rows, columns = tirx.Var("batch size", "int64"), tirx.Var("int", "int64")
    x = relax.Var("x */ #error", relax.TensorType([rows, columns], "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit_te(topi.transpose, x, primfunc_name_hint="<odd>"))
    np.testing.assert_array_equal(emulator.compiled(builder.get())(floats(3, 4)), floats(3, 4).T)
    with pytest.raises(tvmx.CompileError, match="must be named as in C, unlike 'a b'"):
        tvmx.build(doubling().with_attr("global_symbol", "a b"), CUDA)


def test_a_graph_holds_launches_and_nothing_that_acts_on_the_host():
    def body(x):
        long, short = (relax.const(floats(n, 8)) for n in (4000, 8))
        hidden = op.nn.softmax(op.matmul(op.nn.softmax(x), long))
        chosen = op.take(hidden, op.argmin(hidden, 0), 0)
        return op.matmul(op.nn.softmax(op.matmul(chosen, short)), short)

    def captured(libs):
        target = tvm.target.Target({**CUDA, "libs": libs})
        mod = tvmx.get_pipeline(target)(module_of(body, symbolic(8, 4000)))
        return "".join(f.script() for v, f in mod.functions_items() if "capture" in v.name_hint)

    assert captured([]) == ""
    text = captured(["tvmx.cuda_graphs"])
    assert re.search(r"matmul\d*_in_graph\(.*workspace\)", text)
    assert "take" in text
    assert "check_indices" not in text


@pytest.mark.parametrize("name", ["matmul_ragged_split", "sort"])
def test_every_early_launch_waits_for_the_last(name):
    case = CASES[name]
    function = emulator.compiled(case.module(), emulator.target("sm_90", [EARLY_LAUNCHES]))
    np.testing.assert_allclose(function(*case.inputs()), case.expected(), 0, case.allowed_error())
    source = emulator.sources.pop()  # the others are compiled for sm_80 too
    assert source.count("if (tvmx_wait_for_last_launch())") == source.count("__global__") / 2 > 1
    if cubins.NVCC:
        assert cubins.compile_source(source, "sm_90")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({**CUDA, "libs": ["tvmx.tensorcores"]}, "'tvmx.tensorcores' is not an option"),
        ({"kind": "cuda", "arch": "sm_75", "libs": ["tvmx.tf32"]}, "needs sm_80 or later"),
    ],
)
def test_a_bad_target_is_refused(target, message):
    with pytest.raises(ValueError, match=message):
        tvmx.build(doubling(), target)


@pytest.mark.parametrize("bare", ["cuda", {"kind": "cuda", "libs": ["tvmx.tf32"]}])
def test_a_bare_target_asks_the_device(bare, monkeypatch):
    device = types.SimpleNamespace(exist=False)
    monkeypatch.setattr(tvm, "cuda", lambda: device)
    with pytest.raises(ValueError, match=r'no CUDA device .* "arch": "sm_80"'):
        tvmx.build(doubling(), bare)
    device.exist = True
    found = tvm.target.Target({"kind": "cuda", "arch": "sm_86", "max_threads_per_block": 512})
    monkeypatch.setattr(tvm.target.Target, "from_device", lambda _: found)
    target = tvmx.target.resolve_target(bare)
    assert (target.attrs["arch"], describe_gpu(target).max_threads) == ("sm_86", 512)
    assert bool(describe_gpu(target).opt_ins) == (bare != "cuda")


def test_bfloat16_builds_for_a_gpu_without_it():
    mod, old = CASES["matmul_bfloat16_cores"].module(), {"kind": "cuda", "arch": "sm_75"}
    assert detail(mod, old) == "fallback: loop by loop; no stage form: it holds bfloat16"
    assert cubins.cuda_sources(tvmx.build(mod, old).mod)


@pytest.mark.parametrize("kind", ["opencl", "metal"])
def test_other_gpus_get_source_too(kind):
    for name in ("attention", "sort"):
        assert tvmx.build(CASES[name].module(), kind).mod.imports[0].imports[0].kind == kind


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("s[threadIdx.x] = 1; __syncthreads(); x[threadIdx.x] = s[31 - threadIdx.x];", None),
        ("s[threadIdx.x] = 1; x[threadIdx.x] = s[threadIdx.x / 2];", "race"),
        ("s[threadIdx.x / 2 * 2] = 1; x[0] = s[1];", "unwritten"),
        ("x[threadIdx.x + 1000] = 1;", "out of bounds"),
        ("*(float4*)(x + 1 + threadIdx.x * 4) = {};", "misaligned"),
        ("if (threadIdx.x < 5) __syncthreads();", "others do not reach"),
    ],
)
def test_the_emulator_finds_faults(fault, message):
    source = f"{cubins.KERNELS_START} void k(float* x) {{\n__shared__ float s[32];\n{fault}\n}}"
    kernel, x = emulator.load(source, {"k": ["threadIdx.x"]})["k"], tvm.runtime.empty([200])
    with pytest.raises(RuntimeError, match=message) if message else contextlib.nullcontext():
        kernel(ctypes.c_void_p(x.data_ptr()), 32)
