"""`precision="bfloat16"`. On a CPU with no bfloat16 dot product, its definition stands in."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tvm import relax, tirx
from tvm.relax import op

import tvmx
from cpu_cases import convolve, module_for, quick, softmax
from executing import compiled, floats
from tvmx.cpu.vectors import Lanes
from tvmx.target import describe_cpu, resolve_target

WITHOUT_DOT = {"kind": "llvm", "mcpu": "x86-64"}


def add_pairs(total, left, right):
    lanes = Lanes(total.ty.dtype.lanes)
    shift, mask = (lanes.spread(tirx.const(n, "uint32")) for n in (16, 0xFFFF0000))
    a, b = (tirx.reinterpret(lanes.of("uint32"), x) for x in (left, right))
    for x, y in ((a << shift, b << shift), (a & mask, b & mask)):
        total = total + tirx.reinterpret(total.ty, x) * tirx.reinterpret(total.ty, y)
    return total


@pytest.fixture
def with_dot(monkeypatch):
    host = describe_cpu(resolve_target("llvm"))
    if host.bfloat16_dot is None:
        monkeypatch.setattr(
            "tvmx.cpu.describe_cpu", lambda _: dataclasses.replace(host, bfloat16_dot="none")
        )
        monkeypatch.setattr("tvmx.cpu.tile.add_pairs", add_pairs)
        monkeypatch.setattr("tvmx.cpu.generate.define_add_pairs", lambda _name, _lanes, body: body)


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype("float64")


def check(body, arrays, expected, note, target="llvm", dynamic=(), tolerance=1e-5):
    mod = module_for(body, arrays, dynamic)
    run = compiled(mod, lambda *args: tvmx.build(*args, precision="bfloat16"), target)
    np.testing.assert_allclose(run(*arrays), expected, 0, tolerance * np.abs(expected).max())
    reports = tvmx.explain(mod, target, precision="bfloat16")
    assert any(report.detail.endswith(note) for report in reports), reports


@pytest.mark.usefixtures("with_dot")
@quick(10)
@given(st.integers(5, 40), st.sampled_from([16, 17, 63, 2050]), st.integers(41, 60), st.data())
def test_a_product_rounds_its_operands_and_nothing_else(rows, depth, columns, data):
    x, w, bias = floats(rows, depth), floats(depth, columns), floats(columns)
    arrays = data.draw(st.sampled_from([[x, bias], [x, bias, w]]))
    dynamic = data.draw(st.sets(st.sampled_from([rows, depth, columns][: 2 * len(arrays) - 3])))

    def body(x, bias, weights=None):
        return op.matmul(x, relax.const(w) if weights is None else weights) + bias

    check(body, arrays, rounded(x) @ rounded(w) + bias, "in bfloat16", dynamic=dynamic)


@pytest.mark.usefixtures("with_dot")
@pytest.mark.parametrize(("channels", "stride"), [(32, 1), (19, 2)])
def test_a_padded_convolution(channels, stride):
    x, w = floats(2, channels, 13, 14), floats(40, channels, 3, 3)
    expected = convolve(rounded(x), rounded(w), stride, padding=1)
    check(lambda x: op.nn.conv2d(x, relax.const(w), stride, 1), [x], expected, "in bfloat16")


@pytest.mark.usefixtures("with_dot")
@pytest.mark.parametrize("dynamic", [(), (45,)])
def test_attention_stays_one_kernel(dynamic):
    q, k, v = floats(3, 29, 18), floats(3, 45, 18), floats(3, 45, 22)

    def body(q, k, v):
        return op.matmul(op.nn.softmax(op.matmul(q, op.permute_dims(k, [0, 2, 1]))), v)

    expected = rounded(softmax(rounded(q) @ rounded(k).swapaxes(1, 2))) @ rounded(v)
    check(body, [q, k, v], expected, "in bfloat16", dynamic=dynamic, tolerance=2e-3)
    (report,) = tvmx.explain(module_for(body, [q, k, v], dynamic), precision="bfloat16")
    assert report.detail.startswith("attention")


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
    assert "tvmx_add_pairs" not in code


def test_the_default_is_float32_and_each_precision_is_cached_apart():
    x, w = floats(1, 400), floats(400, 300)
    mod = module_for(lambda x: op.matmul(x, relax.const(w)), [x])
    for options, weights in (({"precision": "bfloat16"}, rounded(w)), ({}, w)):
        np.testing.assert_allclose(tvmx.compile(mod, **options)(x)[0], x @ weights, atol=1e-3)


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="'float32' or 'bfloat16', not 'half'"):
        tvmx.build(module_for(op.exp, [floats(2)]), "llvm", precision="half")
