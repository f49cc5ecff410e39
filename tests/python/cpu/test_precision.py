"""`precision="bfloat16"`. On a CPU with no bfloat16 dot product, a model of it stands in."""

import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tvm import relax
from tvm.relax import op

import tvmx
import without_avx512
from cpu_cases import convolve, module_for, quick, softmax
from executing import compiled, floats
from tvmx.target import describe_cpu, resolve_target

WITHOUT_DOT = {"kind": "llvm", "mcpu": "x86-64"}
HAS_DOT = describe_cpu(resolve_target("llvm")).bfloat16_dot is not None
WITH_DOT = "llvm" if HAS_DOT else {"kind": "llvm", "mcpu": "znver5"}


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype("float64")


def check(body, arrays, expected, note, target=WITH_DOT, dynamic=(), tolerance=1e-5):
    mod = module_for(body, arrays, dynamic)
    build = tvmx.build if HAS_DOT or target is WITHOUT_DOT else without_avx512.build
    run = compiled(mod, lambda *args: build(*args, precision="bfloat16"), target)
    scale = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(run(*arrays), expected, 0, tolerance * scale)
    reports = tvmx.explain(mod, target, precision="bfloat16")
    assert any(report.detail.endswith(note) for report in reports), reports


@quick(10)
@given(st.integers(5, 40), st.sampled_from([16, 17, 63, 2050]), st.integers(41, 60), st.data())
def test_a_product_rounds_its_operands_and_nothing_else(rows, depth, columns, data):
    x, w, bias = floats(rows, depth), floats(depth, columns), floats(columns)
    arrays = data.draw(st.sampled_from([[x, bias], [x, bias, w]]))
    dynamic = data.draw(st.sets(st.sampled_from([rows, depth, columns][: 2 * len(arrays) - 3])))

    def body(x, bias, weights=None):
        return op.matmul(x, relax.const(w) if weights is None else weights) + bias

    check(body, arrays, rounded(x) @ rounded(w) + bias, "in bfloat16", dynamic=dynamic)


@pytest.mark.parametrize(("channels", "stride"), [(32, 1), (19, 2)])
def test_a_padded_convolution(channels, stride):
    x, w = floats(2, channels, 13, 14), floats(40, channels, 3, 3)
    expected = convolve(rounded(x), rounded(w), stride, padding=1)
    check(lambda x: op.nn.conv2d(x, relax.const(w), stride, 1), [x], expected, "in bfloat16")


def test_weights_that_are_paired_a_strip_at_a_time():
    x, w = floats(20, 34), floats(34, 1024)
    check(op.matmul, [x, w], rounded(x) @ rounded(w), "in bfloat16")


def test_a_large_image_keeps_winograd_in_float32():
    x, w = floats(1, 32, 28, 28), floats(32, 32, 3, 3)
    expected = convolve(x, w, padding=1)
    check(lambda x: op.nn.conv2d(x, relax.const(w), 1, 1), [x], expected, "turn, in float32")


@pytest.mark.parametrize("dynamic", [(), (70,)])
def test_a_producer_rounds_for_its_product_and_the_residual_stays_float32(dynamic):
    # Small integers sum exactly, so the reference rounds the same numbers.
    x, up = np.round(floats(70, 64) * 9) + 2.0**-10, np.round(floats(64, 96) * 9)
    x, down = x.astype("float32"), floats(96, 64) * 2.0**-10

    def body(x):
        return op.matmul(op.nn.relu(op.matmul(x, relax.const(up))), relax.const(down)) + x

    expected = rounded(np.maximum(rounded(x) @ up, 0)) @ rounded(down) + x
    check(body, [x], expected, "in bfloat16", dynamic=dynamic)
    reports = tvmx.explain(module_for(body, [x], dynamic), WITH_DOT, precision="bfloat16")
    assert any(report.name.endswith("relu_astype") for report in reports), reports


def test_a_depthwise_convolution_rounds_for_a_pointwise_one():
    x, taps = np.round(floats(1, 34, 31, 31) * 20), np.round(floats(34, 1, 3, 3) * 20)
    w = floats(40, 34, 1, 1)

    def body(x):
        return op.nn.conv2d(op.nn.conv2d(x, relax.const(taps), groups=34), relax.const(w), 2)

    expected = convolve(rounded(convolve(x, taps, groups=34)), rounded(w), 2)
    check(body, [x], expected, "in bfloat16")


@pytest.mark.parametrize("dynamic", [(), (45,)])
def test_attention_stays_one_kernel(dynamic):
    q, k, v = floats(3, 29, 18), floats(3, 45, 18), floats(3, 45, 22)

    def body(q, k, v):
        return op.matmul(op.nn.softmax(op.matmul(q, op.permute_dims(k, [0, 2, 1]))), v)

    expected = rounded(softmax(rounded(q) @ rounded(k).swapaxes(1, 2))) @ rounded(v)
    check(body, [q, k, v], expected, "in bfloat16", dynamic=dynamic, tolerance=2e-3)
    (report,) = tvmx.explain(module_for(body, [q, k, v], dynamic), WITH_DOT, precision="bfloat16")
    assert report.detail.startswith("attention")


def test_ties_round_to_even_and_nan_stays():
    x, w = np.zeros((9, 32), "float32"), np.full((32, 48), 1 + 3 * 2.0**-8, "float32")
    low_payload = np.uint32(0x7F800001).view("float32")
    x[:, 5] = [1 + 2.0**-8, 1 + 3 * 2.0**-8, -1 - 2.0**-8, 3.4e38, -np.inf, np.nan, 0, 1, 2]
    x[6, 5] = low_payload
    with np.errstate(invalid="ignore"):
        expected = rounded(x) @ rounded(w)
    check(op.matmul, [x, w], expected, "in bfloat16", tolerance=0)


@pytest.mark.parametrize("rows", [2, 30])
def test_with_no_dot_product_only_streamed_weights_are_rounded(rows):
    x, w = floats(rows, 400), floats(400, 300)
    expected, note = (
        (x @ rounded(w), "as bfloat16, in float32") if rows == 2 else (x @ w, "float32")
    )
    check(lambda x: op.matmul(x, relax.const(w)), [x], expected, note, WITHOUT_DOT)


@pytest.mark.parametrize("mcpu", ["cooperlake", "znver4"])
def test_x86_gets_its_instruction(mcpu):
    mod = module_for(lambda x: op.matmul(x, relax.const(floats(64, 80))), [floats(30, 64)])
    executable = tvmx.build(mod, {"kind": "llvm", "mcpu": mcpu}, precision="bfloat16")
    code = "".join(part.inspect_source("asm") for part in executable.mod.imports)
    assert "vdpbf16ps" in code
    assert "vcvtneps2bf16" in code
    assert not re.search("tvmx_add_pairs|tvmx_round|__truncsfbf2", code)


def test_the_default_is_float32_and_each_precision_is_cached_apart():
    x, w = floats(1, 400), floats(400, 300)
    mod = module_for(lambda x: op.matmul(x, relax.const(w)), [x])
    for options, weights in (({"precision": "bfloat16"}, rounded(w)), ({}, w)):
        np.testing.assert_allclose(tvmx.compile(mod, **options)(x)[0], x @ weights, atol=1e-3)


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="'float32' or 'bfloat16', not 'half'"):
        tvmx.build(module_for(op.exp, [floats(2)]), "llvm", precision="half")
