import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tvm import relax
from tvm.relax import op

import tvmx
from cpu_cases import TARGETS, check, methods, module_for, on_every_isa, quick
from executing import compiled, floats
from tvmx.cpu.gemm import choose_blocking
from tvmx.cpu.tile import best_tiles, tiles_for
from tvmx.target import ISAS, Cpu


@quick(40)
@given(
    st.tuples(st.integers(1, 70), st.integers(1, 70), st.integers(2, 150)),
    st.booleans(),
    st.booleans(),
    st.sets(st.integers(0, 2)),
    st.sampled_from(TARGETS),
)
def test_any_size_with_an_epilogue(sizes, constant, transposed, symbolic, target):
    m, k, n = sizes
    x, residual, bias = floats(m, k), floats(m, n), floats(n)
    w = floats(n, k) if transposed else floats(k, n)

    def body(x, residual, bias, given):
        weight = relax.const(w) if constant else given
        product = op.matmul(x, op.permute_dims(weight) if transposed else weight)
        return op.nn.relu(product + bias + residual)

    dynamic = {sizes[axis] for axis in symbolic} - ({1, k, n} if constant else {1})
    expected = np.maximum(x.astype("float64") @ (w.T if transposed else w) + bias + residual, 0)
    check(body, [x, residual, bias, w], expected, target, dynamic)


@on_every_isa
@pytest.mark.parametrize("dynamic", [(), (301,)])
def test_blocked_in_rows_and_depth(target, dynamic):
    x, w = floats(301, 5003), floats(5003, 70)
    mod = check(
        lambda x: op.matmul(x, relax.const(w)), [x], x @ w.astype("float64"), target, dynamic
    )
    (report,) = tvmx.explain(mod, target)
    assert report.origin == "template"
    assert "depth in 1," not in report.detail
    assert "compile time" in report.detail


@pytest.mark.parametrize("right", [(3, 1, 20, 33), (5, 20, 33), (20, 33), (20,)])
@pytest.mark.parametrize("constant", [False, True])
def test_batches_broadcast(right, constant):
    x, w = floats(3, 5, 17, 20), floats(*right)
    check(lambda x, y: op.matmul(x, relax.const(w) if constant else y), [x, w], x @ w)


def test_one_build_serves_every_length():
    w = floats(40, 50)
    run = compiled(module_for(lambda x: op.matmul(x, relax.const(w)), [floats(7, 40)], [7]))
    for rows in range(32):
        np.testing.assert_allclose(run(floats(rows, 40)), floats(rows, 40) @ w, atol=1e-4)


def test_empty_depth_gives_zeros():
    run = compiled(module_for(op.matmul, [floats(9, 7), floats(7, 20)], [7]))
    np.testing.assert_array_equal(run(floats(9, 0), floats(0, 20)), np.zeros((9, 20)))


def test_kernel_called_with_a_constant_and_with_a_variable():
    x, w, v = floats(80, 80), floats(80, 80) + 1, floats(80, 80) - 1
    expected = x.astype("float64") @ w @ v
    mod = check(lambda x, v: op.matmul(op.matmul(x, relax.const(w)), v), [x, v], expected)
    (report,) = tvmx.explain(mod)
    assert "run time" in report.detail


def test_tiny_layers_share_one_kernel():
    x, weights = floats(1, 30), [floats(30, 40), floats(40, 20), floats(20, 5)]
    expected = x
    for w in weights:
        expected = np.tanh(expected @ w)

    def body(x):
        for w in weights:
            x = op.tanh(op.matmul(x, relax.const(w)))
        return x

    assert methods(check(body, [x], expected)) == ["gemm"]


@quick(100)
@given(st.sampled_from(ISAS), st.integers(1, 64), *[st.integers(1, 5000)] * 3)
def test_choices_fit_the_hardware(isa, cores, rows, columns, depth):
    cpu = Cpu(isa, cores)
    tile = best_tiles(tiles_for(cpu), rows, columns, cores)[0]
    assert (tile.rows + 1) * tile.vectors < isa.registers
    blocking = choose_blocking(cpu, tile, rows, columns, depth)
    assert blocking.tiles >= 1
    is_reused = rows > tile.rows
    assert depth // blocking.chunks * tile.columns * 4 <= cpu.l2_bytes // 4 or not is_reused


@pytest.mark.parametrize("isa", ISAS, ids=lambda isa: isa.name)
def test_large_products_fill_the_registers(isa):
    tile = best_tiles(tiles_for(Cpu(isa, 1)), 1680, 1920)[0]
    assert tile.rows * tile.vectors > isa.registers // 2


@pytest.mark.parametrize("depth", [1024, 1027, 1029])
def test_large_weights_are_streamed_when_built_and_when_loaded(depth, monkeypatch):
    x, w = floats(2, depth), floats(depth, 1100)
    mod = check(lambda x: op.matmul(x, relax.const(w)), [x], x.astype("float64") @ w)
    advised = []
    monkeypatch.setattr("tvmx.runtime.model.prefer_huge_pages", advised.append)
    np.testing.assert_allclose(tvmx.compile(mod)(x)[0], x @ w, atol=1e-3)
    assert [tensor.numel() >= w.size for tensor in advised] == [True]


@pytest.mark.parametrize(("columns", "is_constant"), [(2, True), (3, False), (4, False)])
def test_a_long_product_with_few_columns(columns, is_constant):
    x, w = floats(37, 301), floats(301, columns)

    def body(x, given):
        return op.nn.relu(op.matmul(x, relax.const(w) if is_constant else given))

    check(body, [x, w], np.maximum(x.astype("float64") @ w, 0), dynamic=[37])


@on_every_isa
@pytest.mark.parametrize(("columns", "dynamic"), [(1024, ()), (1001, (37,)), (333, (70,))])
def test_weights_whose_rows_share_a_cache_set(target, columns, dynamic):
    x, w = floats(3, 70, 37), floats(3, 37, 1024)

    def body(x, w):
        return op.matmul(op.exp(x), op.strided_slice(w, [2], [0], [columns]))

    check(body, [x, w], np.exp(x.astype("float64")) @ w[..., :columns], target, dynamic)
