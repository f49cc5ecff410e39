import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tvm import relax
from tvm.relax import op

import tvmx
from cpu_cases import TARGETS, check, convolve, methods, module_for, on_every_isa, quick
from executing import floats

CONVOLUTIONS = {1: op.nn.conv1d, 2: op.nn.conv2d, 3: op.nn.conv3d}


def check_layer(x, w, target="llvm", constant=True, dynamic=(), **options):
    """A convolution with a bias and a ReLU."""
    rank = x.ndim - 2
    bias = floats(w.shape[0], *[1] * rank)
    attrs = {("strides" if key == "stride" else key): value for key, value in options.items()}

    def body(x, given):
        y = CONVOLUTIONS[rank](x, relax.const(w) if constant else given, **attrs)
        return op.nn.relu(y + relax.const(bias))

    expected = np.maximum(convolve(x, w, **options) + bias, 0)
    return check(body, [x, w], expected, target, dynamic, tolerance=2e-5)


@quick(30)
@given(st.data())
def test_any_convolution(data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    rank, size, dilation = pick(2, 2, 1, 3), pick(3, 1, 2, 4), pick(1, 1, 2)
    groups, inputs, outputs = pick(
        (1, 3, 20), (1, 18, 35), (3, 5, 8), (21, 1, 1), (4, 1, 2), (1, 9, 1)
    )
    extents = [(size - 1) * dilation + pick(13, 1, 6) for _ in range(rank)]
    x, w = (
        floats(pick(1, 2), groups * inputs, *extents),
        floats(groups * outputs, inputs, *[size] * rank),
    )
    dynamic = pick((), (), {extents[0]} - {1, *w.shape, x.shape[1]})
    options = {"stride": pick(1, 2, 3), "padding": pick(1, 0, 2), "dilation": dilation}
    check_layer(x, w, pick(*TARGETS), pick(True, False), dynamic, groups=groups, **options)


@on_every_isa
def test_winograd_on_ragged_patches_and_panels(target):
    mod = check_layer(floats(2, 48, 13, 19), floats(40, 48, 3, 3), target, padding=1)
    assert "winograd" in methods(mod, target)


@pytest.mark.parametrize(
    ("options", "dynamic"),
    [({"padding": 0}, ()), ({"padding": 2, "constant": False}, ()), ({"padding": 1}, (2, 21, 30))],
)
def test_winograd_variants(options, dynamic):
    mod = check_layer(floats(2, 32, 21, 30), floats(64, 32, 3, 3), dynamic=dynamic, **options)
    assert "winograd" in methods(mod)


def test_winograd_spreads_no_nan_or_infinity():
    x = floats(1, 32, 16, 16)
    x[0, 3, 5, 6], x[0, 9, 12, 1] = np.nan, np.inf
    assert "winograd" in methods(check_layer(x, floats(32, 32, 3, 3), padding=1))


@pytest.mark.parametrize(
    "cpu",
    [
        *({"mcpu": name} for name in ("x86-64", "haswell", "znver5")),
        {"mtriple": "aarch64-linux-gnu"},
    ],
    ids=str,
)
def test_winograd_is_chosen_where_it_saves_work(cpu):
    def detail(inputs, outputs, size):
        weights = relax.const(floats(outputs, inputs, 3, 3))
        mod = module_for(lambda x: op.nn.conv2d(x, weights, 1, 1), [floats(1, inputs, size, size)])
        reports = tvmx.explain(mod, {"kind": "llvm", "num-cores": 4, **cpu})
        (product,) = (report for report in reports if report.origin == "template")
        return product.detail

    chunk = re.fullmatch(r"winograd.* (\d+) channels a turn", detail(96, 128, 28))[1]
    assert 96 % int(chunk) == 0
    assert detail(3, 128, 28).startswith("gemm")
    assert detail(512, 512, 2).startswith("gemm")


@pytest.mark.parametrize("batch", [1, 2])
def test_winograd_takes_each_frame_of_a_video(batch):
    x, w = floats(batch, 32, 3, 14, 17), floats(40, 32, 1, 3, 3)
    expected = convolve(np.pad(x, [(0, 0)] * 3 + [(1, 1)] * 2), w)
    mod = check(lambda x: op.nn.conv3d(x, relax.const(w), padding=[0, 1, 1]), [x], expected)
    assert "winograd" in methods(mod)


@on_every_isa
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"), [(8, 4, 4), (9, 2, 2), (19, 1, 2), (5, 3, 4), (6, 8, 8)]
)
def test_small_groups_share_a_vector_and_keep_their_nan(target, groups, inputs, outputs):
    x, w = floats(2, groups * inputs, 18, 21), floats(groups * outputs, inputs, 3, 3)
    x[0, inputs, 4, 4] = np.nan
    check_layer(x, w, target, padding=1, groups=groups)


@on_every_isa
@pytest.mark.parametrize(("inputs", "outputs"), [(64, 3), (37, 2), (64, 1), (12, 1)])
def test_few_output_channels_sum_along_the_input_channels(target, inputs, outputs):
    x, w = floats(2, inputs, 18, 21), floats(outputs, inputs, 3, 3)
    check_layer(x, w, target, padding=1, dynamic=(18,))


def test_groups_use_the_register_tile():
    assert "gemm" in methods(check_layer(floats(1, 64, 20, 20), floats(96, 16, 3, 3), groups=4))


def check_transposed(rank, size, stride, padding, extra, groups=1, dynamic=()):
    """A NaN must spread no further than the taps reach."""
    x, w = floats(2, 6, *[5, 7, 4][:rank]), floats(6, 18 // groups, *[size] * rank)
    x[(1, 2, *[3] * rank)] = np.nan
    spread = np.zeros([2, 6, *((n - 1) * stride + 1 + extra for n in x.shape[2:])])
    spread[(..., *(slice(0, n * stride, stride) for n in x.shape[2:]))] = x
    mirrored = np.flip(w, range(2, w.ndim))
    filters = np.concatenate([part.swapaxes(0, 1) for part in np.split(mirrored, groups)])
    transposed = getattr(op.nn, f"conv{rank}d_transpose")
    check(
        lambda x: transposed(x, relax.const(w), stride, padding, extra, groups=groups),
        [x],
        convolve(spread, filters, padding=size - 1 - padding, groups=groups),
        dynamic=dynamic,
    )


@pytest.mark.parametrize(
    ("rank", "size", "stride", "padding", "extra"),
    [(2, 2, 2, 0, 0), (2, 4, 2, 1, 1), (2, 3, 2, 1, 1), (1, 16, 8, 4, 0), (2, 2, 2, 0, 1)],
)
def test_transposed(rank, size, stride, padding, extra):
    check_transposed(rank, size, stride, padding, extra)


@quick(16)
@given(st.data())
def test_any_transposed_convolution(data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    rank, (size, stride) = pick(2, 1, 3), pick((3, 2), (2, 2), (4, 2), (5, 3), (3, 1), (1, 2))
    groups, padding, extra = pick(1, 2, 6), pick(0, size // 2, size - 1), pick(0, stride - 1)
    check_transposed(rank, size, stride, padding, extra, groups, pick((), (5,)))


def test_a_network_keeps_one_layout():
    x, w1, w2 = floats(1, 3, 64, 64), floats(24, 3, 3, 3), floats(24, 24, 3, 3)
    gamma, beta, mean, variance = (floats(24) * k + 2 for k in (0.1, 0.2, 0.3, 0.4))

    def body(x):
        statistics = map(relax.const, (gamma, beta, mean, variance))
        y = op.nn.conv2d(x, relax.const(w1), padding=1)
        y = op.nn.relu(op.nn.batch_norm(y, *statistics, axis=1, training=False)[0])
        y = op.nn.max_pool2d(y, 2, 2)
        return op.nn.adaptive_avg_pool2d(y + op.nn.conv2d(y, relax.const(w2), padding=1), 1)

    g, b, m, v = (a[:, None, None] for a in (gamma, beta, mean, variance))
    y = np.maximum((convolve(x, w1, padding=1) - m) / np.sqrt(v + 1e-5) * g + b, 0)
    y = y.reshape(1, 24, 32, 2, 32, 2).max((3, 5))
    expected = (y + convolve(y, w2, padding=1)).mean((2, 3), keepdims=True)
    reports = methods(check(body, [x], expected))
    assert reports.count("gemm") == 2
    assert len(reports) <= 5  # the two pools and the result's copy; no transposes
