"""The rules of docs/numerics.md, at the edges where TVM's own lowerings break them."""

import functools

import ml_dtypes
import numpy as np
import pytest
import tvm
from numpy.testing import assert_allclose, assert_array_equal
from tvm import relax
from tvm.relax import op

from executing import compiled, evaluate, floats, module_of, symbolic
from tvmx.legalize.scalars import FLOAT8_DTYPES

NAN, INF = np.nan, np.inf


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def test_nan_passes_through_extremes():
    x = floats(1, 1, 4, 38)
    x[0, 0, 0, 0] = x[0, 0, 1, 20] = x[0, 0, 2, 37] = NAN
    results = evaluate(
        lambda x: (
            *(op.max(x, -1), op.min(x, -1), op.argmax(x, -1), op.argmin(x, -1)),
            *(op.nn.relu(x), op.clip(x, 0, 1), op.maximum(op.flip(x, -1), x)),
            op.nn.max_pool2d(x, (1, 2), (1, 2)),
        ),
        x,
    )
    expected = (
        *(x.max(-1), x.min(-1), x.argmax(-1), x.argmin(-1)),
        *(np.maximum(x, 0), x.clip(0, 1), np.maximum(x[..., ::-1], x)),
        x.reshape(1, 1, 4, 19, 2).max(-1),
    )
    for got, want in zip(results, expected, strict=True):
        assert_array_equal(got, want)


def test_extremes_of_the_lowest_values():
    lowest = np.full((1, 1, 2, 2), -INF, "float32")
    assert evaluate(op.max, lowest) == -INF
    assert (evaluate(lambda x: op.nn.max_pool2d(x, 2, padding=1), lowest) == -INF).all()
    assert evaluate(op.argmax, np.zeros(6, "uint8")) == 0


def test_comparisons_with_nan():
    x, y = np.array([[NAN, 1, 2, NAN], [1, 1, NAN, NAN]], "float32")
    unequal, is_nan, not_less = evaluate(
        lambda x, y: (op.not_equal(x, y), op.not_equal(x, x), op.logical_not(op.less(x, y))), x, y
    )
    assert_array_equal(unequal, x != y)
    assert_array_equal(is_nan, np.isnan(x))
    assert_array_equal(not_less, ~(x < y))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_tensor_against_itself(dtype):
    x = np.array([2, INF, NAN] * 3, dtype)
    difference, at_most = evaluate(lambda x: (x - x, op.less_equal(x, x)), x)
    assert_array_equal(difference.astype("float32"), [0, NAN, NAN] * 3)
    assert_array_equal(at_most, [True, True, False] * 3)


def test_fused_zeros_and_copies_are_not_folded_away():
    def body(x):
        return op.zeros_like(x) * x, x - op.flip(op.flip(x, 0), 0)

    for result in compiled(module_of(body, symbolic("n")))(np.array([2, INF, NAN], "float32")):
        assert_array_equal(result, [0, NAN, NAN])


def test_a_constant_zero_is_not_folded_away():
    x, zero = np.array([2, -2, 0, INF, NAN], "float32"), relax.const(0, "float32")
    quotient, product, difference = evaluate(lambda x: (x / zero, x * zero, x - x), x)
    assert_array_equal(quotient, x / 0)
    assert_array_equal(product, x * 0)
    assert_array_equal(difference, x - x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_floats_accumulate_in_float32(dtype):
    x = np.ones((2, 6000), dtype)
    total, mean, dot, running, log = evaluate(
        lambda x: (
            *(op.sum(x, 1), op.mean(x, 1), op.matmul(x, op.permute_dims(x))),
            *(op.cumsum(x, 1), op.nn.log_softmax(x)),
        ),
        x,
    )
    for got, want in ((total, 6000), (mean, 1), (dot, 6000), (running[:, -1], 6000), (log, -8.7)):
        assert_allclose(got.astype("float32"), want, rtol=2**-7)


def test_variance_does_not_cancel():
    x = (30000 + np.arange(48).reshape(1, 4, 12) % 7).astype("float32")
    ones, zeros = np.ones(4, "float32"), np.zeros(4, "float32")
    variance, *norms = evaluate(
        lambda x, g, b: (
            op.variance(x, -1),
            op.nn.group_norm(x, g, b, 4, 1, [2]),
            op.nn.instance_norm(x, g, b, 1, [2]),
        ),
        *(x, ones, zeros),
    )
    exact = x.astype("float64")
    assert_allclose(variance, exact.var(-1), rtol=1e-4)
    for norm in norms:
        assert_allclose(
            norm, (exact - exact.mean(-1)[..., None]) / exact.std(-1)[..., None], atol=2e-3
        )


@pytest.mark.parametrize("extent", [0, "n"])
def test_empty_reductions_give_the_identity(extent):
    def body(x):
        return (
            *(f(x, 1) for f in (op.sum, op.prod, op.max, op.min, op.mean)),
            op.matmul(x, op.permute_dims(x)),
        )

    results = compiled(module_of(body, symbolic(3, extent)))(np.zeros((3, 0), "float32"))
    for got, want in zip(results, (0, 1, -INF, INF, NAN, 0), strict=True):
        assert len(got) == 3
        assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint32"])
def test_integer_division_never_traps(dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, 0, 1, 7, -1, -7]).astype(dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    zero = relax.const(0, dtype)
    floor, rest, guarded, c_rest, by_zero = evaluate(
        lambda a, b: (
            *(op.floor_divide(a, b), op.floor_mod(a, b)),
            op.where(op.not_equal(b, zero), op.floor_divide(a, b), a),
            *(op.mod(a, b), op.divide(a, zero)),
        ),
        *(a, b),
    )
    assert_array_equal(floor, a // b)
    assert_array_equal(rest, a % b)
    assert_array_equal(guarded, np.where(b != 0, a // b, a))
    assert_array_equal(c_rest, np.fmod(a, b))
    assert not by_zero.any()


def test_a_bool_times_a_number_is_a_number():
    x = floats(9)
    assert_array_equal(evaluate(op.multiply, x > 0, x), (x > 0) * x)


@pytest.mark.parametrize("dtype", ["int8", "int64"])
@pytest.mark.parametrize("name", ["left_shift", "right_shift", "floor_divide", "mod"])
def test_negative_constant_on_either_side(name, dtype):
    x, minus_five = np.array([0, 1, 3, -1, 70], dtype), relax.const(-5, dtype)
    function, oracle = getattr(op, name), getattr(np, name.replace("mod", "fmod"))
    left, right = evaluate(lambda x: (function(minus_five, x), function(x, minus_five)), x)
    assert_array_equal(left, oracle(-5, x))
    assert_array_equal(right, oracle(x, -5))


def test_integer_power_wraps():
    base, exponent = np.array([[3, -2, 7, 0, -1, 5], [4, 5, 70, 0, -3, -1]], "int64")
    assert_array_equal(evaluate(op.power, base, exponent), [*base[:4] ** exponent[:4], -1, 0])


@pytest.mark.parametrize("dtype", FLOAT8_DTYPES)
def test_float8_casts_equal_those_of_ml_dtypes(dtype):
    codes = np.arange(256, dtype="uint8").view(dtype)
    numbers = np.sort(codes.astype("float32"))
    ties = numbers[1:] / 2 + numbers[:-1] / 2
    near = [np.nextafter(ties, np.float32(towards)) for towards in (-INF, INF)]
    wide = np.concatenate(
        [numbers, ties, *near, numbers * 1.05, [INF, -INF, 1e30, -0.0]], dtype="float32"
    )
    # ml_dtypes rounds float32's subnormals to this one format in a way of its own.
    wide = wide[~(abs(wide) < 2e-38) | (wide == 0)]
    decoded, encoded = evaluate(
        lambda c, w: (op.astype(c, "float32"), op.astype(w, dtype)), codes, wide
    )
    assert_array_equal(decoded, codes.astype("float32"))
    assert_array_equal(encoded.astype("float32"), wide.astype(dtype).astype("float32"))


def test_float4_can_be_read():
    codes = np.arange(21, dtype="uint8").reshape(3, 7) % 16
    x = codes.view(ml_dtypes.float4_e2m1fn)
    assert_array_equal(evaluate(lambda x: op.astype(x, "float32"), x), x.astype("float32"))


def test_a_cast_to_bfloat16_rounds_inside_a_fused_kernel():
    x = floats(100)
    rounded = evaluate(lambda x: op.astype(op.astype(op.abs(x), "bfloat16"), "float32"), x)
    assert_array_equal(rounded, abs(x).astype(ml_dtypes.bfloat16).astype("float32"))


@pytest.mark.parametrize("name", ["sinh", "tanh", "asin", "asinh", "atanh", "tan"])
def test_functions_are_accurate_near_zero(name):
    x = np.geomspace(1e-6, 0.95, 50, dtype="float32")
    exact = getattr(np, name.replace("a", "arc", name[0] == "a"))(x.astype("float64"))
    assert_allclose(evaluate(getattr(op, name), x), exact, rtol=1e-6)


def test_log_add_exp_does_not_overflow():
    a, b = np.array([[500, -500, INF, -INF], [501, -501, INF, -INF]], "float32")
    assert_allclose(evaluate(op.log_add_exp, a, b), np.logaddexp(a, b), rtol=1e-6)


def test_padding_wider_than_the_axis():
    x = floats(1, 3)
    padded = evaluate(lambda x: op.nn.pad(x, [2, 1, 7, 4], "reflect"), x)
    assert_array_equal(padded, np.pad(x, [(2, 1), (7, 4)], "reflect"))


def test_resize_to_one_element_with_aligned_corners():
    x = floats(1, 2, 3, 5)
    resized = evaluate(
        lambda x: op.image.resize2d(x, (1, 3), coordinate_transformation_mode="align_corners"), x
    )
    assert_allclose(resized, x[:, :, :1, ::2], rtol=1e-6)


def test_ranges_that_end_before_they_start():
    def body(x):
        return op.strided_slice(x, [0], [1], [-1]), op.arange(x.ty.shape[0], 0, -1)

    function = compiled(module_of(body, symbolic("n")))
    for n in (0, 1, 4):
        inner, countdown = function(floats(n))
        assert_array_equal(inner, floats(n)[1:-1])
        assert_array_equal(countdown, np.arange(n, 0, -1))


def test_small_average_pool_for_the_generic_cpu():
    """TVM's own loops for this shape make LLVM's optimizer produce an invalid module."""
    x = floats(1, 4, 6, 3)
    build = functools.partial(relax.build, relax_pipeline="tvmx")
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 2), axis=(2, 3))
    assert_allclose(
        evaluate(lambda x: op.nn.avg_pool2d(x, 2), x, build=build), windows.mean((4, 5)), atol=1e-6
    )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_float_remainders_of_and_by_a_constant(dtype):
    x, c = np.array(2.5, dtype), np.array(-0.75, dtype)
    constant = relax.const(c, dtype)
    results = evaluate(
        lambda x: (
            op.floor_mod(constant, x),
            *(f(-x, constant) for f in (op.floor_mod, op.mod)),
            op.mod(constant, x),
        ),
        x,
    )
    assert_array_equal(results, [c % x, -x % c, np.fmod(-x, c), np.fmod(c, x)])


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint32", "uint64"])
def test_negating_a_value_that_is_known_to_be_0_or_1(dtype):
    x = (np.arange(20) % 3).astype(dtype)
    assert_array_equal(
        evaluate(lambda x: op.negative(op.logical_or(x, x * x)), x), -np.minimum(x, 1)
    )


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_a_hash_and_a_running_sum_wrap(dtype):
    x = ~np.arange(20, dtype=dtype)
    golden = np.array(0x9E3779B97F4A7C15 >> (64 - 8 * x.itemsize), dtype)
    factor, shift = (relax.const(tvm.runtime.tensor(c)) for c in (golden, np.array(31, dtype)))

    def body(x):
        mixed = op.right_shift((x + factor) * factor, shift)
        return mixed, op.less(op.cumsum(x, 0), x), op.less(op.sum(x), x)

    expected = [(x + golden) * golden >> 31, x.cumsum(dtype=dtype) < x, x.sum(dtype=dtype) < x]
    assert_array_equal(evaluate(body, x), expected)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_unsigned_numbers_wrap_where_the_compiler_can_see_it(dtype):
    x, y = np.arange(20, dtype=dtype), np.full(20, np.iinfo(dtype).max - 6, dtype)
    results = evaluate(lambda x, y: (op.less(x + y, x), op.greater(x - y, x), x * y), x, y)
    assert_array_equal(results, [x + y < x, x - y > x, x * y])
