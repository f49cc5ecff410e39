import math
from collections import Counter

import numpy as np
import pytest
import tvm
import tvm_ffi
from hypothesis import given
from hypothesis import strategies as st
from tvm import relax, topi
from tvm.relax import op

import tvmx
from cpu_cases import check, module_for, quick
from executing import compiled, evaluate, floats


def simplified(body, *arrays, dynamic=()):
    mod = tvmx.transform.SimplifyGraph()(module_for(body, arrays, dynamic))
    assert relax.analysis.check_well_formed(mod)
    return mod


def operators(mod):
    values = (b.value for block in mod["main"].body.blocks for b in block.bindings)
    return Counter(v.op.name.removeprefix("relax.") for v in values if isinstance(v, relax.Call))


@st.composite
def steps(draw):
    """A start, and steps that each apply to Relax and to NumPy alike."""
    start = x = floats(*draw(st.lists(st.sampled_from([6, 1, 4, 5]), min_size=1, max_size=4)))
    chain = []
    for _ in range(draw(st.integers(2, 7))):
        kind = draw(
            st.sampled_from(["permute", "reshape", "permute", "add", "sum", "slice", "join"])
        )
        axis = draw(st.integers(0, x.ndim - 1))
        if kind == "permute":
            axes = draw(st.permutations(range(x.ndim)))
            step, x = (lambda v, axes=axes: op.permute_dims(v, axes)), x.transpose(axes)
        elif kind == "reshape":
            merged = math.prod(x.shape[axis : axis + 2])
            first = draw(st.sampled_from([n for n in range(1, merged + 1) if merged % n == 0]))
            middle = draw(st.sampled_from([[merged], [first, merged // first]]))
            shape = [*x.shape[:axis], *middle, *x.shape[axis + 2 :]]
            step, x = (lambda v, shape=shape: op.reshape(v, shape)), x.reshape(shape)
        elif kind == "add":
            other = floats(*(draw(st.sampled_from([n, 1])) for n in x.shape[axis:]))
            step, x = (
                (lambda v, other=other: op.abs(v + relax.const(other)) - v),
                abs(x + other) - x,
            )
        elif kind == "sum":
            keep = x.ndim == 1 or draw(st.booleans())
            step, x = (lambda v, a=axis, k=keep: op.sum(v, a, k)), x.sum(axis, keepdims=keep)
        elif kind == "slice":
            step = lambda v, a=axis: op.strided_slice(v, [a], [0], [9], [2])  # noqa: E731
            x = x.take(range(0, min(9, x.shape[axis]), 2), axis)
        else:
            step, x = (lambda v, a=axis: op.concat([v, v * v], a)), np.concatenate([x, x * x], axis)
        chain.append(step)
    return start, chain, x


@quick(80)
@given(steps())
def test_chains_of_views_keep_their_values(case):
    start, chain, expected = case

    def body(x):
        for step in chain:
            x = relax.BlockBuilder.current().emit(step(x))
        return x

    np.testing.assert_allclose(evaluate(body, start), expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("dynamic", [(), (7,)])
def test_transposes_cancel_across_operators_and_reshapes(dynamic):
    def body(x):
        length = x.ty.shape[1]
        y = op.nn.relu(op.permute_dims(op.exp(x), [0, 3, 1, 2]) + relax.const(floats(5, 1, 1)))
        return op.permute_dims(op.reshape(y, (2, 5, length * 3)), [0, 2, 1])

    assert "permute_dims" not in operators(simplified(body, floats(2, 7, 3, 5), dynamic=dynamic))


@pytest.mark.parametrize("groups", [1, 3, 12])
def test_a_group_norm_stays_channels_last(groups):
    def body(x):
        grouped = op.reshape(op.permute_dims(x, [0, 3, 1, 2]), (2, groups, 420 // groups))
        grouped = relax.BlockBuilder.current().emit(grouped)
        normal = (grouped - op.mean(grouped, 2, True)) / op.sqrt(op.variance(grouped, 2, True))
        return op.permute_dims(op.reshape(normal, (2, 12, 5, 7)), [0, 2, 3, 1])

    x = floats(2, 5, 7, 12)
    assert "permute_dims" not in operators(simplified(body, x))
    parts = x.reshape(2, 35, groups, -1)
    normal = (parts - parts.mean((1, 3), keepdims=True)) / parts.std((1, 3), keepdims=True)
    check(body, [x], normal.reshape(x.shape))


def test_a_transpose_that_would_breed_another_stays():
    arrays = floats(3, 4), floats(4, 3)
    mod = module_for(lambda x, y: op.permute_dims(x) + y, arrays)
    assert tvm_ffi.structural_equal(tvmx.transform.SimplifyGraph()(mod), mod)


def test_constants_fold_and_keep_their_dtype():
    big = relax.const(np.int64([2**40, 5]), "int64")
    mod = simplified(lambda x: x + op.reshape(big * big + big, (2, 1)), np.int64([[1], [2]]))
    assert operators(mod) == {"add": 1}
    np.testing.assert_array_equal(compiled(mod)(np.int64([[1], [2]])), [[2**40 + 1], [32]])


def test_a_broadcast_is_not_blown_up():
    column, row = relax.const(floats(500, 1)), relax.const(floats(1, 500))
    assert operators(simplified(lambda x: x * (column + row), floats(500, 500)))["add"] == 1


def test_costly_constants_are_computed_once():
    table = floats(100, 100)
    mod = check(lambda x: op.matmul(x, op.exp(relax.const(table))), [table], table @ np.exp(table))
    assert len(tvmx.explain(mod)) == 1


def test_a_result_is_never_its_input():
    x = tvm.runtime.tensor(floats(3, 4))
    mod = module_for(lambda x: op.permute_dims(op.permute_dims(x)), [x.numpy()])
    result = relax.VirtualMachine(tvmx.build(mod), tvm.cpu())["main"](x)
    assert not np.shares_memory(np.from_dlpack(result), np.from_dlpack(x))


def test_powers_splits_and_clip_kernels_become_simple_operators():
    def body(x):
        builder = relax.BlockBuilder.current()
        cubed = builder.emit(op.power(op.split(x, 2, 1)[1], relax.const(3.0)))
        return builder.emit_te(topi.minimum, cubed, relax.const(0.5))

    x = floats(4, 6)
    assert operators(simplified(body, x)) == {"strided_slice": 1, "multiply": 2, "minimum": 1}
    check(body, [x], np.minimum(x[:, 3:] ** 3, 0.5))
