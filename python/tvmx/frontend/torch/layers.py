"""Converters of ATen's products, windows, norms and reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from tvm import ir, relax
from tvm.relax import op

from tvmx.frontend.torch.pointwise import scaled
from tvmx.frontend.torch.step import Step, converts, require, widened
from tvmx.kernel.index import product, same
from tvmx.transform.rewriter import op_name, shape_of, tensor_dtype

_VIEWS = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)


@converts("mm", "bmm")
def matmul(step: Step, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    a, b = step.tensor(a), step.tensor(b)
    # PyTorch flattens the rows of a linear layer. A result would be copied to restore them.
    source = step.builder.lookup_binding(a) if isinstance(a, ir.Var) else a
    if b.ty.ndim == 2 and op_name(source) == "relax.reshape":
        rows = source.args[0]
        is_restored = all(user.target in _VIEWS for user in step.node.users)
        if is_restored and rows.ty.ndim > 2 and same(shape_of(rows)[-1], shape_of(a)[1]):
            return step.reshaped(op.matmul(rows, b))
    return op.matmul(a, b)


@converts("addmm")
def addmm(step: Step, bias: ir.Expr, a: ir.Expr, b: ir.Expr, beta: Any, alpha: Any) -> ir.Expr:
    result = scaled(step, matmul(step, a, b), alpha)
    return result if beta == 0 else result + scaled(step, bias, beta)


@converts("convolution")
def convolution(
    step: Step,
    x: ir.Expr,
    weight: ir.Expr,
    bias: ir.Expr | None,
    strides: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> ir.Expr:
    rank = weight.ty.ndim - 2
    options = {"strides": strides, "padding": padding, "dilation": dilation}
    if transposed:
        options["output_padding"] = output_padding
    convolve = getattr(op.nn, f"conv{rank}d{'_transpose' * transposed}")
    per_axis = {name: _per_axis(values, rank) for name, values in options.items()}
    result = convolve(step.tensor(x), step.tensor(weight), groups=groups, **per_axis)
    return result if bias is None else result + _per_channel(step, bias)


@converts("max_pool2d_with_indices")
def max_pool(step: Step, x: ir.Expr, size: Any, strides: Any, *rest: Any) -> ir.Expr:
    padding, dilation, ceil_mode = rest
    window = (_per_axis(values, 2) for values in (size, strides or size, padding, dilation))
    return step.reshaped(op.nn.max_pool2d(_batched(x), *window, ceil_mode))


@converts("avg_pool2d")
def average_pool(step: Step, x: ir.Expr, size: Any, strides: Any, *rest: Any) -> ir.Expr:
    padding, ceil_mode, count_padding, divisor = rest
    require(divisor is None, "divisor_override is not supported")
    window = (_per_axis(values, 2) for values in (size, strides or size, padding, [1]))
    return step.reshaped(op.nn.avg_pool2d(_batched(x), *window, ceil_mode, count_padding))


@converts("_adaptive_avg_pool2d")
def adaptive_average_pool(step: Step, x: ir.Expr, size: list[int]) -> ir.Expr:
    return step.reshaped(op.nn.adaptive_avg_pool2d(_batched(x), _per_axis(size, 2)))


@converts("_native_batch_norm_legit_no_training")
def batch_norm(step: Step, x: ir.Expr, weight: Any, bias: Any, *rest: Any) -> ir.Expr:
    mean, variance, _momentum, epsilon = rest
    scale = step.tensor(1 if weight is None else weight) / op.sqrt(
        step.tensor(variance) + step.tensor(epsilon)
    )
    shift = step.tensor(0 if bias is None else bias) - step.tensor(mean) * scale
    return step.tensor(x) * _per_channel(step, scale) + _per_channel(step, shift)


@converts("_native_batch_norm_legit.no_stats")
def instance_norm(step: Step, x: ir.Expr, weight: Any, bias: Any, *rest: Any) -> ir.Expr:
    """PyTorch spells it as a batch norm that takes its statistics from the input."""
    is_training, _momentum, epsilon = rest
    require(is_training, "it has no statistics")
    x, axes = step.tensor(x), [0, *range(2, x.ty.ndim)]
    centred = step.emit(x - op.mean(x, axes, keepdims=True))
    spread = op.sqrt(op.mean(centred * centred, axes, keepdims=True) + step.tensor(epsilon))
    weight, bias = (_per_channel(step, t) for t in _affine(step, weight, bias, [step.shape[1]]))
    return centred / spread * weight + bias


@converts("native_layer_norm")
def layer_norm(step: Step, x: ir.Expr, shape: Any, weight: Any, bias: Any, eps: float) -> ir.Expr:
    weight, bias = _affine(step, weight, bias, shape)
    axes = list(range(x.ty.ndim - len(shape), x.ty.ndim))
    return op.nn.layer_norm(step.tensor(x), weight, bias, axes, eps)


@converts("native_group_norm")
def group_norm(step: Step, x: ir.Expr, weight: Any, bias: Any, *rest: Any) -> ir.Expr:
    batch, channels, pixels, groups, epsilon = rest
    weight, bias = _affine(step, weight, bias, [channels])
    x = op.reshape(step.tensor(x), relax.ShapeExpr([batch, channels, pixels]))
    return step.reshaped(op.nn.group_norm(x, weight, bias, groups, 1, [2], epsilon))


@converts("_softmax")
def softmax(step: Step, x: ir.Expr, axis: int, _half_to_float: bool) -> ir.Expr:
    return op.nn.softmax(step.tensor(x), axis)


@converts("_log_softmax")
def log_softmax(step: Step, x: ir.Expr, axis: int, _half_to_float: bool) -> ir.Expr:
    return op.nn.log_softmax(step.tensor(x), axis)


@converts("scaled_dot_product_attention", "_scaled_dot_product_flash_attention_for_cpu")
def attention(step: Step, *args: Any) -> ir.Expr:
    names = [argument.name for argument in step.node.target._schema.arguments]
    named = dict(zip(names, args, strict=True))
    require(named["dropout_p"] == 0, "dropout is not supported")
    query = step.tensor(named["query"])
    key, value = (_for_each_head(step, step.tensor(named[n]), query) for n in ("key", "value"))
    scale, depth, mask = named["scale"], shape_of(query)[-1], named["attn_mask"]
    if scale is None:
        scale = depth**-0.5 if isinstance(depth, int) else op.rsqrt(step.tensor(depth))
    *leading, rows, columns = range(key.ty.ndim)
    scores = op.matmul(query, op.permute_dims(key, [*leading, columns, rows])) * step.tensor(scale)
    if named["is_causal"]:
        queries, keys = (op.arange(0, shape_of(x)[-2], 1, "int64") for x in (query, key))
        scores = op.where(keys <= op.expand_dims(queries, 1), scores, step.tensor(-math.inf))
    if mask is not None and tensor_dtype(mask) == "bool":
        scores = op.where(mask, scores, step.tensor(-math.inf))
    elif mask is not None:
        scores = scores + step.tensor(mask)
    weights = step.emit(op.nn.softmax(scores, -1))
    if mask is not None:  # a row that is masked throughout gives zeros
        weights = op.where(op.isnan(weights), step.tensor(0), weights)
    return op.matmul(weights, value)


def _reduction(
    reduce: Callable[..., ir.Expr], step: Step, x: ir.Expr, axes: Any = None, *_options: Any
) -> ir.Expr:
    # The result's shape and dtype hold the other options. The whole-tensor forms pass a dtype here.
    axes = [axes] if isinstance(axes, int) else axes if isinstance(axes, list) else None
    return step.reshaped(reduce(step.tensor(x), axes if axes and x.ty.ndim else None))


for _names, _reduce in {
    "sum.dim_IntList": op.sum,
    "mean mean.dim": op.mean,
    "prod prod.dim_int": op.prod,
    "amax max any any.dim": op.max,
    "amin min": op.min,
}.items():
    converts(*_names.split())(functools.partial(_reduction, _reduce))


@converts("linalg_vector_norm")
def vector_norm(step: Step, x: ir.Expr, order: float, axes: Any, *_options: Any) -> ir.Expr:
    size = step.emit(op.abs(step.tensor(x)))
    if math.isinf(order):
        return _reduction(op.max if order > 0 else op.min, step, size, axes)
    if order in (0, 1):
        terms = size if order else step.emit(op.not_equal(size, step.tensor(0)))
        return _reduction(op.sum, step, terms, axes)
    total = _reduction(op.sum, step, step.emit(op.power(size, step.tensor(order))), axes)
    return op.sqrt(total) if order == 2 else op.power(total, step.tensor(1 / order))


@converts("argmax")
def argmax(step: Step, x: ir.Expr, axis: int | None, _keep: bool) -> ir.Expr:
    return step.reshaped(op.argmax(x, axis))


@converts("argmin")
def argmin(step: Step, x: ir.Expr, axis: int | None, _keep: bool) -> ir.Expr:
    return step.reshaped(op.argmin(x, axis))


@converts("max.dim")
def max_along(step: Step, x: ir.Expr, axis: int, keep: bool) -> list[ir.Expr]:
    return [op.max(x, axis, keep), op.argmax(x, axis, keep)]


@converts("min.dim")
def min_along(step: Step, x: ir.Expr, axis: int, keep: bool) -> list[ir.Expr]:
    return [op.min(x, axis, keep), op.argmin(x, axis, keep)]


@converts("var.correction")
def variance(step: Step, x: ir.Expr, axes: list[int] | None, correction: Any, _: bool) -> ir.Expr:
    count = step.tensor(product(shape_of(x)[axis] for axis in axes or range(x.ty.ndim)))
    freedom = count - step.tensor(1 if correction is None else correction)
    biased = step.reshaped(op.variance(step.tensor(x), axes or None))
    return biased * count / op.maximum(freedom, step.tensor(0))


@converts("cumsum")
def cumulative_sum(step: Step, x: ir.Expr, axis: int, _dtype: Any) -> ir.Expr:
    return op.cumsum(step.tensor(x), axis, widened(step.dtype))


def _per_axis(values: list[Any], rank: int) -> list[int]:
    require(all(isinstance(n, int) for n in values), "its window depends on a dynamic size")
    return list(values) * rank if len(values) == 1 else list(values)


def _per_channel(step: Step, values: ir.Expr) -> ir.Expr:
    return op.reshape(step.tensor(values), [1, step.shape[1], *[1] * (len(step.shape) - 2)])


def _batched(x: ir.Expr) -> ir.Expr:
    return x if x.ty.ndim == 4 else op.expand_dims(x, 0)


def _affine(step: Step, weight: Any, bias: Any, shape: list[Any]) -> tuple[ir.Expr, ir.Expr]:
    extents = relax.ShapeExpr(shape)
    return (
        op.ones(extents, step.math_dtype) if weight is None else step.tensor(weight),
        op.zeros(extents, step.math_dtype) if bias is None else step.tensor(bias),
    )


def _for_each_head(step: Step, x: ir.Expr, query: ir.Expr) -> ir.Expr:
    """Repeat the heads of keys or values that several heads of queries share."""
    if min(x.ty.ndim, query.ty.ndim) < 3:
        return x
    (*batch, heads, length, depth), wanted = shape_of(x), shape_of(query)[-3]
    if not (isinstance(heads, int) and isinstance(wanted, int)) or heads >= wanted:
        return x
    grouped = relax.ShapeExpr([*batch, heads, wanted // heads, length, depth])
    spread = op.broadcast_to(op.expand_dims(x, -3), grouped)
    return step.emit(op.reshape(spread, relax.ShapeExpr([*batch, wanted, length, depth])))
