"""The converters that replace or complete TVM's."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper
from tvm import ir, relax
from tvm.relax import op

from tvmx.frontend.onnx import shape_ops, stock
from tvmx.frontend.onnx.inputs import dtype_named
from tvmx.frontend.onnx.node import Node
from tvmx.frontend.onnx.resize import resize
from tvmx.frontend.onnx.values import Value, dtype_of, extents_of
from tvmx.transform.rewriter import as_constant, is_constant

Converter = Callable[[Node], list[Value]]


def _by_definition(node: Node) -> list[Value]:
    raise NotImplementedError("TVM's converter mishandles inputs with no spread")


def _unless(reason: str, applies: Callable[[Node], Any]) -> Converter:
    """TVM's converter, but for the nodes that it is known to get wrong."""

    def convert(node: Node) -> list[Value]:
        if applies(node):
            raise NotImplementedError(f"{reason} is not supported")
        return stock.convert(node)

    return convert


def pool(node: Node) -> list[Value]:
    size = node.attr("kernel_shape")
    strides, dilations = (node.attr(name) or [1] * len(size) for name in ("strides", "dilations"))
    if node.attr("ceil_mode") and node.attr("count_include_pad") and max(dilations) > 1:
        raise NotImplementedError("counting the padding of a dilated window is not supported")
    if b"SAME" not in node.attr("auto_pad"):
        return stock.convert(node)
    # TVM miscounts this padding.
    extents = extents_of(node.input(0))[2:]
    if any(not isinstance(n, int) and s > 1 for n, s in zip(extents, strides, strict=True)):
        raise NotImplementedError("automatic padding needs fixed sizes")
    totals = [
        max(0, (k - 1) * dilation - ((n - 1) % stride if stride > 1 else 0))
        for n, k, stride, dilation in zip(extents, size, strides, dilations, strict=True)
    ]
    less, more = [n // 2 for n in totals], [n - n // 2 for n in totals]
    pads = less + more if node.attr("auto_pad") == b"SAME_UPPER" else more + less
    return stock.convert(replace(node, attrs=node.attrs | {"auto_pad": b"NOTSET", "pads": pads}))


def _inverts_flattened(node: Node) -> bool:
    return node.output_count > 2 and node.attr("axis") is None and node.tensor(0).ty.ndim > 1


def _crops_and_mirrors(node: Node) -> bool:
    widths = node.attr("pads") or node.integers(1) or ()
    return node.attr("mode") != b"constant" and any(isinstance(n, int) and n < 0 for n in widths)


def _in_float32(node: Node) -> list[Value]:
    """For reductions of several steps, whose inner values would overflow 16 bits."""
    x = node.tensor(0)
    if dtype_of(x) not in ("float16", "bfloat16"):
        return stock.convert(node)
    (result,) = stock.convert(
        replace(node, inputs=[node.emit(x.astype("float32")), *node.inputs[1:]])
    )
    return [op.astype(result, dtype_of(x))]


def non_max_suppression(node: Node) -> list[Value]:
    if any(value is not None and not is_constant(value) for value in node.inputs[2:]):
        raise NotImplementedError("its limits must be constants")
    inputs = [node.input(index) for index in range(5)]
    # TVM drops a box whose overlap equals the threshold, and ONNX keeps it.
    threshold = np.float32(0 if inputs[3] is None else inputs[3].value.numpy().item())
    inputs[3] = as_constant(np.asarray(np.nextafter(threshold, np.float32(2))))
    least = -np.inf if inputs[4] is None else inputs[4].value.numpy().item()
    if least < 0:
        # TVM drops negative scores, so each is replaced by a positive number of the same rank.
        rank = op.argsort(op.argsort(inputs[1], descending=True)).astype("float32")
        zero, one = relax.const(0.0), relax.const(1.0)
        inputs[1] = node.emit(op.where(inputs[1] > relax.const(least), one / (rank + one), zero))
        inputs[4] = zero
    return stock.convert(replace(node, inputs=inputs))


def cast(node: Node) -> list[Value]:
    x = node.tensor(0)
    dtype = dtype_named(node.attr("to"), "it") if node.op == "Cast" else dtype_of(node.input(1))
    if dtype.startswith("float8") and node.attr("saturate"):
        most = float(ml_dtypes.finfo(dtype).max)
        x = op.maximum(op.minimum(x.astype("float64"), _f64(most)), _f64(-most))
    elif "int" in dtype and "float" in dtype_of(x):
        # TVM's converter makes an overflow wrap, as in other runtimes.
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return stock.convert(replace(node, op="Cast", inputs=[x], attrs={"to": to}))
    return [x.astype(dtype)]


def power(node: Node) -> list[Value]:
    """The exponent may be of another type than the base."""
    x, exponent = node.tensor(0), node.tensor(1)
    dtype = dtype_of(x)
    if dtype == dtype_of(exponent):
        return stock.convert(node)
    common = dtype if "float" in dtype or "int" in dtype_of(exponent) else "float64"
    return [op.power(x.astype(common), exponent.astype(common)).astype(dtype)]


def is_infinite(node: Node) -> list[Value]:
    x = node.tensor(0).astype("float64")
    signs = [s for s, name in ((1, "positive"), (-1, "negative")) if node.attr(f"detect_{name}")]
    tests = [op.equal(x, _f64(sign * np.inf)) for sign in signs]
    return [functools.reduce(op.logical_or, tests, op.zeros_like(x, "bool"))]


def lp_normalization(node: Node) -> list[Value]:
    x, axis = node.tensor(0), node.attr("axis")
    if node.attr("p") not in (1, 2):
        raise NotImplementedError("p must be 1 or 2")
    sum_along = functools.partial(op.sum, axis=axis, keepdims=True)
    norm = node.emit(sum_along(op.abs(x)) if node.attr("p") == 1 else op.sqrt(sum_along(x * x)))
    zero = as_constant(np.zeros((), dtype_of(x)))
    return [op.where(op.equal(norm, zero), zero, x / norm)]


def dropout(node: Node) -> list[Value]:
    x, training = node.tensor(0), node.input(2)
    if training is not None and (not is_constant(training) or training.value.numpy()):
        raise NotImplementedError("it may be in training mode")
    return [x, op.ones(extents_of(x), "bool" if node.opset >= 10 else dtype_of(x))]


def layer_normalization(node: Node) -> list[Value]:
    x, scale, bias = map(node.tensor, range(3))
    axes = list(range(node.attr("axis") % x.ty.ndim, x.ty.ndim))
    if node.output_count > 1 or scale.ty.ndim > len(axes):
        raise NotImplementedError("only its definition gives the statistics")
    extents = extents_of(x)[axes[0] :]
    bias = as_constant(np.zeros((), dtype_of(x))) if bias is None else bias
    scale, bias = (
        t if extents_of(t) == extents else op.broadcast_to(t, relax.ShapeExpr(extents))
        for t in (scale, bias)
    )
    return [op.nn.layer_norm(x, scale, bias, axes, node.attr("epsilon"))]


def _f64(number: float) -> ir.Expr:
    return as_constant(np.asarray(number, "float64"))


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("ReduceL2", "ReduceLogSum", "ReduceLogSumExp"), _in_float32),
    **dict.fromkeys(("Resize", "Upsample"), resize),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), pool),
    "BatchNormalization": _unless(
        "training", lambda n: n.attr("training_mode") or n.output_count > 1
    ),
    "Cast": cast,
    "CastLike": cast,
    "DynamicQuantizeLinear": _by_definition,
    "IsInf": is_infinite,
    "LpNormalization": lp_normalization,
    "MeanVarianceNormalization": _by_definition,
    "NonMaxSuppression": non_max_suppression,
    "Pad": _unless("a negative width in this mode", _crops_and_mirrors),
    "Pow": power,
    "ConstantOfShape": shape_ops.constant_of_shape,
    "Dropout": dropout,
    "Expand": shape_ops.expand,
    # TVM's converter spends a pass on negative indices, which the operator takes as they are.
    "GatherElements": lambda n: [op.gather_elements(n.tensor(0), n.tensor(1), n.attr("axis"))],
    "Identity": lambda node: [node.input(0)],
    "LayerNormalization": layer_normalization,
    "Range": shape_ops.range_,
    "Reshape": shape_ops.reshape,
    "RoiAlign": _unless("mode=max", lambda node: node.attr("mode") == b"max"),
    "Shape": shape_ops.shape,
    "Size": shape_ops.size,
    "Slice": shape_ops.slice_,
    "Unique": _unless("the inverse of a flattened tensor", _inverts_flattened),
}
