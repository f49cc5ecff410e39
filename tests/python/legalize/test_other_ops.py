"""The ops that have no recipe among the random programs."""

import numpy as np
import pytest
import tvm
from numpy.testing import assert_allclose, assert_array_equal
from tvm import relax, te
from tvm.relax import op

from executing import compiled, evaluate, floats, module_of, type_of

IMAGE = floats(1, 2, 6, 8).astype("float16")
GRID = np.tanh(floats(1, 3, 4, 2)).astype("float16")
REGIONS = np.array([[0, 1, 1, 5, 4], [0, 0, 2, 7, 5]], "float16")
CORNERS = np.array([[0, 0, 4, 4], [0, 1, 4, 4], [6, 6, 8, 8]], "float16")
DETECTIONS = np.hstack([[[0, 0.875], [0, 0.75], [1, 0.25]], CORNERS]).astype("float16")[None]


def suppress(x):
    count, boxes, indices = (op.vision.get_valid_counts(x, 0.5)[n] for n in range(3))
    return op.vision.non_max_suppression(boxes, count, indices, return_indices=False)


def suppress_per_class(boxes, scores):
    limits = relax.const(2, "int64"), relax.const(0.5), relax.const(0.0)
    return op.vision.all_class_non_max_suppression(boxes, scores, *limits)[1]


KEPT_FROM_TVM = {
    "affine_grid": (lambda x: op.image.affine_grid(x, (3, 4)), floats(1, 2, 3)),
    "affine_grid_centers": (lambda x: op.image.affine_grid(x, (2, 3, 4), False), floats(2, 3, 4)),
    "grid_sample": (op.image.grid_sample, IMAGE, GRID),
    "roi_align": (lambda x, r: op.vision.roi_align(x, r, (2, 2), 1.0), IMAGE, REGIONS),
    "roi_pool": (lambda x, r: op.vision.roi_pool(x, r, (2, 2), 1.0), IMAGE, REGIONS),
    "non_max_suppression": (suppress, DETECTIONS),
    "all_class_non_max_suppression": (suppress_per_class, CORNERS[None], DETECTIONS[None, ..., 1]),
    "multibox_transform_loc": (
        lambda *xs: op.vision.multibox_transform_loc(*xs)[0],
        *(floats(1, 2, 3), floats(1, 12), CORNERS[None]),
    ),
    "layout_transform": (
        lambda x: op.layout_transform(x, lambda n, c, h, w: (n, h, w // 4, c, w % 4)),
        IMAGE,
    ),
}


@pytest.mark.parametrize("name", KEPT_FROM_TVM)
def test_float16_matches_tvm_in_float32(name):
    body, *arrays = KEPT_FROM_TVM[name]
    arrays = [x.astype("float16") for x in arrays]
    expected = evaluate(body, *(x.astype("float32") for x in arrays), build=relax.build)
    assert_allclose(evaluate(body, *arrays), expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", ["grid_sample", "roi_align"])
def test_sampling_channels_last(name):
    body, image, where = KEPT_FROM_TVM[name]
    calls = {
        "grid_sample": lambda x, grid: op.image.grid_sample(x, grid, layout="NHWC"),
        "roi_align": lambda x, r: op.vision.roi_align(x, r, (2, 2), 1.0, layout="NHWC"),
    }
    last = evaluate(calls[name], image.transpose(0, 2, 3, 1), where)
    assert_array_equal(last.transpose(0, 3, 1, 2), evaluate(body, image, where))


@pytest.mark.parametrize("method", ["cubic", "linear", "nearest_neighbor"])
@pytest.mark.parametrize("mode", ["pytorch_half_pixel", "tf_crop_and_resize"])
def test_resize_matches_tvm(method, mode):
    def body(x):
        return op.image.resize2d(
            x, (9, 5), (0.1, -0.2, 0.9, 1.1), "NCHW", method, mode, cubic_exclude=1
        )

    x = IMAGE.astype("float32")
    assert_allclose(evaluate(body, x), evaluate(body, x, build=relax.build), atol=1e-4)


def test_annotations_are_the_identity():
    def body(x):
        x = op.grad.end_checkpoint(op.grad.start_checkpoint(op.grad.no_grad(op.abs(x))))
        x = op.hint_on_device(op.builtin.stop_lift_params(x), tvm.cpu())
        return x + op.wrap_param(relax.const(np.ones(8, "float32")), "float16")

    assert_array_equal(evaluate(body, IMAGE), abs(IMAGE) + 1)


def test_call_tir_with_grad():
    def body(x):
        call = relax.BlockBuilder.current().call_te(
            lambda t: te.compute(t.shape, lambda i: -t[i]), x
        )
        return op.call_tir_with_grad(call.args[0], [x], x.ty, "unused")

    assert_array_equal(evaluate(body, floats(5)), -floats(5))


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling_gradient_is_the_adjoint(kind):
    """For both kinds, `pool(x) . g == x . backward(g, x)`."""
    attrs = (3, 2), (2, 1), (1, 0, 1, 1), (1, 2), True, False, "NHWC"
    x = floats(1, 6, 7, 2, dtype="float64")
    pooled = evaluate(lambda x: getattr(op.nn, f"{kind}_pool2d")(x, *attrs), x)
    gradient = floats(*pooled.shape, dtype="float64")
    back = evaluate(
        lambda g, x: getattr(op.grad, f"{kind}_pool2d_backward")(g, x, *attrs), gradient, x
    )
    assert_allclose((pooled * gradient).sum(), (x * back).sum())


def test_loss_gradient_is_the_adjoint():
    def body(x, targets, weights):
        gradient = op.grad.nll_loss_backward(relax.const(1.0), x, targets, weights)
        return op.nn.nll_loss(x, targets, weights), op.sum(gradient * x)

    loss, product = evaluate(body, floats(4, 3), np.array([2, -100, 0, 2]), abs(floats(3)))
    assert_allclose(loss, product, rtol=1e-5)


def test_packed_attention_is_attention_on_each_sequence():
    q, k, v = floats(3, 1, 7, 2, 4)
    longest = relax.const(4, "int32")
    packed = evaluate(
        lambda *xs: op.nn.attention_var_len(*xs, longest, causal_mask="TopLeft"),
        *(q, k, v, np.array([0, 3, 7], "int32")),
    )
    for part in (slice(0, 3), slice(3, 7)):
        alone = evaluate(
            lambda *xs: op.nn.attention(*xs, causal_mask="TopLeft"),
            *(x[:, part] for x in (q, k, v)),
        )
        assert_allclose(packed[:, part], alone, atol=1e-5)


def test_multinomial():
    probabilities = np.array([[0.25, 0.5, 0.25], [0, 0, 1]], "float32")
    uniform, rows = (
        np.array([[0.1], [0.25], [0.99], [0]], "float32"),
        np.array([[0], [0], [0], [1]]),
    )
    sample = compiled(
        module_of(op.multinomial_from_uniform, *map(type_of, (probabilities, uniform, rows)))
    )
    assert_array_equal(sample(probabilities, uniform, rows), [[0], [1], [2], [2]])
    with pytest.raises(IndexError):
        sample(probabilities, uniform, rows + 1)
