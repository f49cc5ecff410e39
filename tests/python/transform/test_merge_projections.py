"""Matmuls that project one tensor into heads become one, with the same values."""

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import op

from executing import floats, module_of, symbolic
from tvmx.transform import FormDataflow
from tvmx.transform.merge_projections import MergeProjections
from without_gpu import emulator


def constant(*shape, dtype="float32"):
    return relax.const(tvm.runtime.tensor(floats(*shape, dtype=dtype)))


def heads(x):
    return op.reshape(relax.BlockBuilder.current().normalize(x), [-1, 4])


def merged(body, dtype="float32"):
    mod = FormDataflow()(module_of(body, symbolic("n", 12, dtype=dtype)))
    return mod, MergeProjections(["float32", "bfloat16"])(mod)


def matmuls(mod):
    return mod.script().count("R.matmul(")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_biases_and_scales_may_differ(dtype, tolerance):
    shapes = [(12, 8), (12, 4), (12, 16), (8,), (), (1, 1)]
    wq, wk, wv, bias, scale, shift = (constant(*shape, dtype=dtype) for shape in shapes)

    def body(x, op=op, heads=heads, of=lambda c: c):
        queries = op.multiply(op.add(of(bias), op.matmul(x, of(wq))), of(scale))
        values = op.add(op.matmul(x, of(wv)), of(shift))
        return [heads(y) for y in (queries, op.matmul(x, of(wk)), values)]

    mod, result = merged(lambda x: relax.Tuple(body(x)), dtype)
    assert (matmuls(mod), matmuls(result)) == (3, 1)
    x = floats(3, 12, dtype=dtype)
    wanted = body(x.astype(float), np, lambda y: y.reshape(-1, 4), lambda c: c.value.numpy())
    for got, expected in zip(emulator.compiled(mod)(x), wanted, strict=True):
        np.testing.assert_allclose(got.astype(float), expected, tolerance, tolerance)


@pytest.mark.parametrize(
    "second",
    [
        pytest.param(lambda x, y: [op.exp(y)], id="not split into heads"),
        pytest.param(lambda x, y: [heads(y), y], id="also a result"),
        pytest.param(lambda x, y: [heads(op.add(y, constant(2, 1, 8)))], id="wider epilogue"),
        pytest.param(lambda x, y: [heads(op.matmul(x, constant(12, 8), "float16"))], id="dtype"),
        pytest.param(lambda x, y: [heads(op.matmul(op.exp(x), constant(12, 8)))], id="input"),
    ],
)
def test_others_stay_apart(second):
    def body(x):
        project = relax.BlockBuilder.current().emit
        first, other = (project(op.matmul(x, constant(12, n))) for n in (4, 8))
        return relax.Tuple([heads(first), *second(x, other)])

    mod, result = merged(body)
    tvm.ir.assert_structural_equal(result, mod)
