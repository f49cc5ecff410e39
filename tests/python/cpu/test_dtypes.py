"""Matrix products in other types than float32."""

import ml_dtypes
import numpy as np
import pytest
import tvm
from hypothesis import given
from hypothesis import strategies as st
from tvm import relax
from tvm.relax import op

from cpu_cases import TARGETS, check, convolve, methods, quick
from executing import evaluate, floats

TYPES = [
    *((dtype, dtype) for dtype in ("float64", "float16", "bfloat16", "int32", "int64")),
    *(("bfloat16", "float32"), ("float32", "float64"), ("int8", "int32"), ("uint8", "int32")),
]


def whole_numbers(*shape, dtype):
    """Their sums of products are exact until the result is stored."""
    return np.abs(floats(*shape) * 3).round().astype(dtype) - np.array(dtype[0] != "u", dtype)


@pytest.mark.parametrize(("dtype", "result"), TYPES)
@quick(3)
@given(st.sampled_from(TARGETS), st.sampled_from([1, 3, 17]), *[st.integers(2, 70)] * 2, st.data())
def test_matmul_takes_the_template(dtype, result, target, rows, depth, columns, data):
    x, w = whole_numbers(rows, depth, dtype=dtype), whole_numbers(depth, columns, dtype=dtype)
    weights = relax.const(tvm.runtime.tensor(w))
    arrays = [x] if rows < 4 or data.draw(st.booleans()) else [x, w]
    expected = (x.astype("float64") @ w.astype("float64")).astype(result).astype("float64")

    def body(x, w=weights):
        return op.astype(op.matmul(x, w, result), "float64")

    assert methods(check(body, arrays, expected, target, tolerance=0), target) == ["gemm"]


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_a_padded_convolution_takes_the_template(dtype):
    x, w = whole_numbers(1, 5, 9, 8, dtype=dtype), whole_numbers(12, 5, 3, 3, dtype=dtype)
    expected = convolve(x, w.astype("float64"), padding=1).astype(dtype).astype("float64")

    def body(x, w):
        return op.astype(op.nn.conv2d(x, w, padding=1), "float64")

    assert "gemm" in methods(check(body, [x, w], expected, tolerance=0))


def test_vector_code_rounds_to_bfloat16_as_ml_dtypes_does():
    high = np.arange(2**16, dtype="uint32")[:, None] << 16
    x = (high | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view("float32")
    with np.errstate(invalid="ignore"):
        expected = x.astype(ml_dtypes.bfloat16).astype("float32")
    result = evaluate(lambda x: op.astype(x, "bfloat16"), x)
    np.testing.assert_array_equal(result.astype("float32"), expected)
