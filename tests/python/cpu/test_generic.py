"""The rules for kernels that no template takes."""

import numpy as np
import pytest
import tvm
from hypothesis import given
from hypothesis import strategies as st
from tvm import relax, te, tirx
from tvm.relax import op
from tvm.script import tirx as T

import tvmx
from cpu_cases import TARGETS, check, methods, module_for, on_every_isa, quick, softmax
from executing import evaluate, floats

SHAPES = st.lists(st.sampled_from([37, 1, 3, 16, 70]), min_size=1, max_size=3)


@quick(25)
@given(SHAPES, st.data(), st.sampled_from(["float32", "float64", "int8"]), st.sampled_from(TARGETS))
def test_transposes(shape, data, dtype, target):
    x, axes = (
        (floats(*shape, 21) * 9).astype(dtype),
        data.draw(st.permutations(range(len(shape) + 1))),
    )
    dynamic = data.draw(st.sets(st.sampled_from([37, 21])))
    check(lambda x: op.permute_dims(x + x, axes), [x], (x + x).transpose(axes), target, dynamic)


@quick(25)
@given(SHAPES, st.data(), st.sampled_from(["sum", "max", "min", "mean"]), st.sampled_from(TARGETS))
def test_reductions(shape, data, name, target):
    x = floats(*shape, 150)
    axes = sorted(data.draw(st.sets(st.integers(0, len(shape)), min_size=1)))
    dynamic = data.draw(st.sets(st.sampled_from([37, 150])))
    expected = getattr(np, name)(np.abs(x.astype("float64")), tuple(axes))
    check(lambda x: getattr(op, name)(op.abs(x), axes), [x], np.asarray(expected), target, dynamic)


@on_every_isa
def test_concat_and_pad_along_the_lanes(target):
    x, y = floats(5, 19), floats(5, 7)
    expected = np.pad(np.concatenate([x, y], 1), [(1, 0), (3, 2)])
    check(lambda x, y: op.nn.pad(op.concat([x, y], 1), [1, 0, 3, 2]), [x, y], expected, target, [7])


def test_interleaving():
    x, y = floats(3, 8, 1), floats(3, 8, 1) + 1
    expected = np.concatenate([x, y], 2).reshape(3, 16)
    check(lambda x, y: op.reshape(op.concat([x, y], 2), (3, 16)), [x, y], expected)


@pytest.mark.parametrize("dynamic", [(), (700,)])
def test_a_chain_of_row_reductions_is_one_kernel(dynamic):
    x = floats(700, 130)

    def body(x):
        centered = x - op.mean(x, -1, keepdims=True)
        return op.nn.softmax(centered / op.sqrt(op.mean(centered * centered, -1, keepdims=True)))

    expected = softmax((x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True, dtype="float64"))
    assert methods(check(body, [x], expected, dynamic=dynamic)) == ["row by row"]


def test_a_long_chain_that_reuses_each_value():
    x = expected = floats(40)

    def body(x):
        builder = relax.BlockBuilder.current()
        for _ in range(200):
            x = builder.emit(op.where(x > relax.const(0.0), -x, op.abs(x) + relax.const(0.25)))
        return x

    for _ in range(200):
        expected = np.where(expected > 0, -expected, np.abs(expected) + 0.25)
    check(body, [x], expected)


def misaligned(array):
    storage = np.empty(array.size + 32, array.dtype)
    start = -storage.ctypes.data % 64 // array.itemsize + 1
    view = storage[start : start + array.size].reshape(array.shape)
    view[...] = array
    return view


def test_numpy_arrays_need_no_alignment():
    x = floats(64, 64)
    mod = module_for(lambda x, y: op.matmul(op.exp(x), y) + x, [x, x])
    main = relax.VirtualMachine(tvmx.build(mod), tvm.cpu())["main"]
    np.testing.assert_allclose(
        main(misaligned(x), misaligned(x)).numpy(), np.exp(x) @ x + x, atol=1e-3
    )


@T.prim_func(s_tir=True)
def users_matmul(a: T.Buffer((50, 60)), b: T.Buffer((70, 60)), c: T.Buffer((50, 70))):
    for i, j, k in T.grid(50, 70, 60):
        with T.sblock("c"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                c[vi, vj] = T.float32(0)
            c[vi, vj] = c[vi, vj] + a[vi, vk] * b[vj, vk]


@T.prim_func(s_tir=True)
def users_scatter(a: T.Buffer((300, 200)), b: T.Buffer((300, 400))):
    for i, j in T.grid(300, 200):
        with T.sblock("b"):
            vi, vj = T.axis.remap("SS", [i, j])
            b[vi, 2 * vj] = T.max(a[vi, vj], T.float32(0))
            b[vi, 2 * vj + 1] = a[vi, vj]


@T.prim_func(s_tir=True)
def users_scan(a: T.Buffer((300, 200)), b: T.Buffer((300, 200))):
    for i, j in T.grid(300, 200):
        with T.sblock("b"):
            vi, vj = T.axis.remap("SS", [i, j])
            b[vi, vj] = a[vi, vj] + T.if_then_else(vi > 0, b[vi - 1, vj], T.float32(0))


@T.prim_func(s_tir=True)
def users_schedule(a: T.Buffer((300, 64)), b: T.Buffer((300, 64))):
    for i in T.parallel(300):
        for j in T.vectorized(64):
            with T.sblock("b"):
                vi, vj = T.axis.remap("SS", [i, j])
                b[vi, vj] = a[vi, vj] * T.float32(2)


@pytest.mark.parametrize(
    ("kernel", "origin", "reference"),
    [
        (users_matmul, "template", lambda a, b: a @ b.T),
        (users_scatter, "rule", lambda a: np.stack([np.maximum(a, 0), a], -1).reshape(300, 400)),
        (users_scan, "fallback", lambda a: a.cumsum(0)),
        (users_schedule, "user", lambda a: 2 * a),
    ],
)
def test_users_own_kernels(kernel, origin, reference):
    *inputs, output = (misaligned(floats(*map(int, p.ty.shape))) for p in kernel.params)
    inputs[0][7, 9] = np.nan
    tvmx.build(kernel)(*inputs, output)
    np.testing.assert_allclose(output, reference(*inputs), atol=1e-4)
    assert [report.origin for report in tvmx.explain(kernel)] == [origin]


@on_every_isa
@pytest.mark.parametrize("step", [-3, -1, 2, 3, 4, 5])
def test_strided_reads_stay_right_under_padding(step, target):
    x = floats(3, 101)
    ends = (100, 0) if step < 0 else (0, 101)

    def body(x):
        return op.nn.pad(op.strided_slice(x, [1], ends[:1], ends[1:], [step]), [0, 0, 3, 2])

    check(body, [x], np.pad(x[:, slice(*ends, step)], [(0, 0), (3, 2)]), target, tolerance=0)


def test_a_tile_of_an_odd_period():
    x = floats(2, 19)
    check(lambda x: op.tile(x, [2, 3]), [x], np.tile(x, [2, 3]), tolerance=0)


@on_every_isa
@pytest.mark.parametrize("stride", [1, 2])
def test_a_pool_that_is_padded_along_its_lanes(stride, target):
    x = floats(1, 2, 5, 150)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    expected = windows[:, :, ::stride, ::stride].max((4, 5))
    check(lambda x: op.nn.max_pool2d(x, 3, stride, 1), [x], expected, target, tolerance=0)


@on_every_isa
def test_masked_loads_that_are_wider_than_a_register(target):
    x, y = (floats(3, 5, 16) * 9).astype("int64"), (floats(6, 10, 23) * 9).astype("int64")
    expected = np.pad(x, [(2, 1), (0, 5), (5, 2)], constant_values=1) * y + y

    def body(x, y):
        return op.astype(op.nn.pad(x, [2, 1, 0, 5, 5, 2], pad_value=1.0) * y + y, "float32")

    check(body, [x, y], expected, target, tolerance=0)


@pytest.mark.parametrize("function", ["acos", "abs"])
@pytest.mark.parametrize("shape", [(17, 16, 2), (3, 7, 9)])
def test_a_flip_of_a_reshape(function, shape):
    x = np.tanh(floats(*shape))
    expected = getattr(np, function)(x.reshape(len(x), -1)[:, ::-1])
    check(lambda x: getattr(op, function)(op.flip(op.nn.batch_flatten(x), 1)), [x], expected)


PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@quick(16)
@given(
    st.sampled_from(list(PAD_MODES)),
    st.sampled_from([(3, 20, 43), (20, 43, 3), (2, 1, 301)]),
    st.lists(st.sampled_from([2, 0, 1, 50]), min_size=4, max_size=4),
    st.sampled_from(["float32", "uint8"]),
    st.data(),
)
def test_each_piece_of_a_pad(mode, shape, widths, dtype, data):
    x, widths = np.abs(floats(*shape) * 30).astype(dtype), [0, 0, *widths]
    expected = np.pad(x + x, np.reshape(widths, (3, 2)), PAD_MODES[mode])
    target, dynamic = data.draw(st.sampled_from(TARGETS)), data.draw(st.sets(st.just(43)))
    check(lambda x: op.nn.pad(x + x, widths, mode), [x], expected, target, dynamic, tolerance=0)


@quick(10)
@given(st.lists(st.sampled_from([45, 1, 3, 16]), min_size=2, max_size=5), st.booleans(), st.data())
def test_each_piece_of_a_concat(widths, is_transposed, data):
    dtype = data.draw(st.sampled_from(["int8", "float32"]))
    parts = [(floats(130, width) * 9 + n).astype(dtype) for n, width in enumerate(widths)]
    expected = -np.concatenate(parts, 1)

    def body(*parts):
        return -op.concat([op.permute_dims(x) if is_transposed else x for x in parts], 1)

    parts = [x.T.copy() if is_transposed else x for x in parts]
    dynamic = data.draw(st.sets(st.sampled_from([45, 130])))
    check(body, parts, expected, dynamic=dynamic, tolerance=0)


@T.prim_func(s_tir=True)
def users_update(a: T.Buffer((5, 21)), step: T.Buffer((21,))):
    for i, j in T.grid(5, 21):
        with T.sblock("a"):
            vi, vj = T.axis.remap("SS", [i, j])
            a[vi, vj] = a[vi, vj] + step[vj]


def test_a_ragged_row_is_updated_in_place_once():
    x, step = floats(5, 21), floats(21)
    tvmx.build(users_update)(updated := x.copy(), step)
    np.testing.assert_array_equal(updated, x + step)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_integers_divide_exactly_in_vectors(dtype):
    info, random = np.iinfo(dtype), np.random.default_rng(0)
    edges = {0, 1, -1, 7, -7, 2**30 - 1, -(2**30), 2**31 - 1, -(2**31), info.min, info.max}
    edges = np.array([n for n in edges if info.min <= n <= info.max], dtype)
    pairs = random.integers(info.min, info.max, (2, 3001), dtype)
    pairs >>= np.sort(random.integers(info.bits, size=(2, 3001))).astype(dtype)
    x, y = np.c_[np.reshape(np.meshgrid(edges, edges), (2, -1)), pairs]
    functions = (op.divide, op.mod, op.floor_divide, op.floor_mod)
    results = evaluate(lambda x, y: relax.Tuple([f(x, y) for f in functions]), x, y)
    with np.errstate(all="ignore"):
        rest = np.fmod(x, y)
        np.testing.assert_array_equal(results, [(x - rest) // y, rest, x // y, x % y])


@pytest.mark.parametrize(
    ("shape", "axes", "dynamic"),
    [
        ((3, 70_001), (1,), ()),
        ((501, 3, 170), (0, 2), (501, 170)),
        ((2, 300, 401), (1, 2), (401,)),
        ((2, 43, 2048), (1,), ()),
        ((1101, 530), (0,), ()),
    ],
)
def test_long_reductions_in_parts(shape, axes, dynamic):
    x = (floats(*shape) * 9).astype("int32")

    def body(x):
        return op.sum(x, axes) * op.min(x + relax.const(99, "int32"), axes)

    check(body, [x], x.sum(axes) * (x + 99).min(axes), dynamic=dynamic, tolerance=0)


@pytest.mark.parametrize("choose", [tirx.Select, tirx.if_then_else, lambda _, row, __: row])
def test_vectors_of_loop_counters_keep_64_bits(choose):
    shape = [tirx.const(n, "int64") for n in (40, 33)]
    kernel = te.create_prim_func([te.compute(shape, lambda i, j: choose(j > 3, i, i - 5))])
    got, (rows, columns) = tvm.runtime.empty((40, 33), "int64"), np.indices((40, 33))
    tvmx.build(kernel, "llvm")["main"](got)
    differs = choose in (tirx.Select, tirx.if_then_else)
    np.testing.assert_array_equal(got.numpy(), rows - 5 * (differs & (columns <= 3)))


def test_a_gather_whose_row_is_chosen_under_a_mask():
    def body(x, part):
        return op.slice_scatter(op.nn.pad(x + x, [5, 0, 1, 1], "replicate"), part, 2, 6, 1, 1)

    x, part = floats(7, 4), floats(12, 4)
    expected = np.pad(x + x, [(5, 0), (1, 1)], "edge")
    expected[:, 2:] = part
    np.testing.assert_array_equal(evaluate(body, x, part), expected)
