import numpy as np
import pytest
from tvm import relax
from tvm.relax import op

from cpu_cases import check, methods, module_for, on_every_isa, softmax
from executing import compiled, floats

HEADS, WIDTH = 3, 20


def heads(x):
    batch, length, _ = x.ty.shape
    return op.permute_dims(op.reshape(x, (batch, length, HEADS, WIDTH)), [0, 2, 1, 3])


def attend(q, k, v, mask):
    """As exporters write it, with their guard against rows that are masked whole."""
    scores = op.matmul(q, op.permute_dims(k, [0, 1, 3, 2])) * relax.const(0.25) + mask
    weights = op.nn.softmax(scores)
    weights = op.where(op.isnan(weights), relax.const(0.0), weights)
    return op.permute_dims(op.matmul(weights, v), [0, 2, 1, 3])


def layer(q, k, v, mask):
    return attend(heads(q), heads(k), heads(v), mask)


def split(x):
    return x.reshape(*x.shape[:2], HEADS, WIDTH).swapaxes(1, 2).astype("float64")


def reference(q, k, v, mask):
    with np.errstate(invalid="ignore"):
        return (np.nan_to_num(softmax(q @ k.swapaxes(2, 3) * 0.25 + mask)) @ v).swapaxes(1, 2)


def inputs(queries, keys):
    mask = np.triu(np.full((queries, keys), -np.inf, "float32"))  # the first row is masked whole
    return [floats(2, n, HEADS * WIDTH) + i for i, n in enumerate([queries, keys, keys])] + [mask]


@on_every_isa
@pytest.mark.parametrize("dynamic", [(), (2, 29, 71)])
def test_one_kernel(target, dynamic):
    *tensors, mask = arrays = inputs(29, 71)
    mod = check(layer, arrays, reference(*map(split, tensors), mask), target, dynamic)
    assert methods(mod, target) == ["attention"]


def test_one_build_serves_every_length():
    run = compiled(module_for(layer, inputs(29, 71), (29, 71)))
    for queries, keys in [(1, 1), (1, 40), (5, 16), (12, 17), (13, 64), (25, 130), (0, 3)]:
        *tensors, mask = arrays = inputs(queries, keys)
        np.testing.assert_allclose(run(*arrays), reference(*map(split, tensors), mask), atol=1e-4)


@pytest.mark.parametrize("queries", [1, 9])
def test_cache_is_read_in_place(queries):
    q, k, v, _ = inputs(queries, queries)
    past, mask = floats(2, HEADS, 37, WIDTH), floats(queries, 37 + queries)

    def body(q, k, v, past, mask):
        return attend(heads(q), *(op.concat([past, heads(x)], 2) for x in (k, v)), mask)

    joined = (np.concatenate([past, split(x)], 2) for x in (k, v))
    mod = check(body, [q, k, v, past, mask], reference(split(q), *joined, mask))
    assert len(methods(mod)) == 1


def test_weights_that_are_used_outside_stay_right():
    q, k = floats(2, 90, 16), floats(2, 16, 90)

    def body(q, k):
        weights = op.nn.softmax(op.matmul(q, k))
        return op.concat([op.matmul(weights, q), weights], 2)

    weights = softmax(q.astype("float64") @ k)
    mod = check(body, [q, k], np.concatenate([weights @ q, weights], 2))
    assert "attention" not in methods(mod)
