"""Bad input raises an error, and the same VM then works as before."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tvm import relax
from tvm.relax import op

from executing import compiled, evaluate, floats, module_of, symbolic, type_of

DATA = floats(5, 3)
ONES = relax.const(np.ones((2, 3), "float32"))

# Each takes DATA, and indices of shape (2,) into its first axis.
INDEXED = {
    "take": lambda x, i: op.take(x, i, 0),
    "gather_elements": lambda x, i: op.gather_elements(x, op.expand_dims(i, 1), 0),
    "gather_nd": lambda x, i: op.gather_nd(x, op.expand_dims(i, 1)),
    "index_tensor": lambda x, i: op.index_tensor(x, [i]),
    "scatter_elements": lambda x, i: op.scatter_elements(
        x, op.broadcast_to(op.expand_dims(i, 1), (2, 3)), ONES, 0
    ),
    "scatter_nd": lambda x, i: op.scatter_nd(x, op.expand_dims(i, 1), ONES),
    "index_put": lambda x, i: op.index_put(x, (i, op.zeros_like(i)), op.sum(ONES, 1)),
    "take_backward": lambda x, i: op.grad.take_backward(ONES, x, i, 0),
    "nll_loss": lambda x, i: op.nn.nll_loss(op.matmul(ONES, op.permute_dims(x)), i),
}


@pytest.mark.parametrize("name", INDEXED)
def test_index_out_of_range(name):
    good = np.array([4, 0])
    function = compiled(module_of(INDEXED[name], type_of(DATA), type_of(good)))
    before = function(DATA, good)
    for bad in (5, -6, 2**40):
        with pytest.raises(IndexError, match=f"{name}: .* out of range for an axis of length 5"):
            function(DATA, np.array([1, bad]))
    assert_array_equal(function(DATA, good), before)
    assert_array_equal(function(DATA, np.array([-1, -5])), before)


def test_constant_index_out_of_range_of_a_symbolic_axis():
    function = compiled(
        module_of(lambda x: op.take(x, relax.const(4, "int64"), 0), symbolic("n", 3))
    )
    with pytest.raises(IndexError, match="take"):
        function(DATA[:4])
    assert_array_equal(function(DATA), DATA[4])


def test_unsigned_index_is_not_counted_from_the_end():
    indices = np.array([2**64 - 1], "uint64")
    with pytest.raises(IndexError):
        compiled(module_of(INDEXED["take"], type_of(DATA), type_of(indices)))(DATA, indices)


@pytest.mark.parametrize("bad", [DATA[:4], DATA.astype("float64"), DATA.ravel()])
def test_wrong_shape_or_dtype(bad):
    function = compiled(module_of(op.exp, type_of(DATA)))
    with pytest.raises((ValueError, RuntimeError), match="x0"):
        function(bad)
    assert_allclose(function(DATA), np.exp(DATA), rtol=1e-6)


@pytest.mark.parametrize(
    ("body", "oracle", "complaint"),
    [
        (op.add, np.add, "add: the extents n and m do not broadcast"),
        (lambda x, y: op.matmul(op.permute_dims(x), y), lambda x, y: x.T @ y, "matmul: axis 0"),
        (lambda x, y: op.concat([x, y], 1), lambda x, y: np.hstack([x, y]), "concat: axis 0"),
        (lambda x, y: op.reshape(x, y.ty.shape), lambda x, _: x, "reshape: .* cannot become"),
        (
            lambda x, y: op.broadcast_to(x, y.ty.shape),
            lambda x, _: x,
            "broadcast_to: n is not 1 or m",
        ),
    ],
)
def test_symbols_that_must_agree(body, oracle, complaint):
    function = compiled(module_of(body, symbolic("n", 3), symbolic("m", 3)))
    with pytest.raises(RuntimeError, match=complaint):
        function(DATA[:2], DATA)
    assert_allclose(function(DATA, DATA), oracle(DATA, DATA), rtol=1e-5)


@pytest.mark.parametrize(
    ("body", "rows", "complaint"),
    [
        (lambda x: op.topk(x, 3, 0)[0], 2, "has no top 3"),
        (lambda x: op.nn.pad(x, [1, 1, 0, 0], "reflect"), 0, "empty axis"),
        (lambda x: op.median(x, 0)[0], 0, "empty axis"),
        (lambda x: op.take(x, relax.const([7], "int64"), 0, "wrap"), 0, "axis is empty"),
        (lambda x: op.nn.max_pool1d(op.expand_dims(x, 0), 4, layout="NWC"), 1, "too small"),
    ],
)
def test_axis_too_short(body, rows, complaint):
    function = compiled(module_of(body, symbolic("n", 3)))
    with pytest.raises(RuntimeError, match=complaint):
        function(DATA[:rows])
    assert np.isin(function(DATA), DATA).all()


def test_region_of_an_image_that_is_not_there():
    image, region = floats(2, 1, 4, 4), np.array([[2, 0, 0, 3, 3]], "float32")
    with pytest.raises(IndexError, match="roi_align"):
        evaluate(lambda x, r: op.vision.roi_align(x, r, (2, 2), 1.0), image, region)


def test_symbols_broadcast_when_one_is_1():
    function = compiled(
        module_of(lambda x, y: op.nn.relu(x - y), symbolic("n", 3), symbolic("m", 3))
    )
    for x, y in ((DATA[:1], DATA), (DATA, DATA[:1]), (DATA[:0], DATA[:1])):
        assert_array_equal(function(x, y), np.maximum(x - y, 0))


def test_shape_from_a_tensor():
    def body(x, extents):
        return op.negative(op.reshape(x, op.tensor_to_shape(extents)))

    function = compiled(module_of(body, type_of(DATA), symbolic(2, dtype="int64")))
    for extents, complaint in (([4, 4], "15 elements cannot become"), ([-3, -5], "negative")):
        with pytest.raises(RuntimeError, match=complaint):
            function(DATA, extents)
    assert_array_equal(function(DATA, [3, 5]), -DATA.reshape(3, 5))
