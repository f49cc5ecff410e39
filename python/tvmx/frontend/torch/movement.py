"""Converters of the ATen ops that make, move or pick elements."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from tvm import ir, relax, tirx
from tvm.relax import op

from tvmx.frontend.torch.step import Step, converts, require
from tvmx.kernel.index import as_index, greatest, is_static, least
from tvmx.transform.rewriter import shape_of, tensor_dtype


@converts("alias", "clone", "detach", "lift_fresh_copy", "_to_copy")
def same_elements(step: Step, x: ir.Expr, *_options: Any) -> ir.Expr:
    return step.tensor(x, step.dtype)


@converts("view", "_unsafe_view", "reshape", "unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims")
def reshape(step: Step, x: ir.Expr, *_: Any) -> ir.Expr:
    return step.reshaped(x)


@converts("as_strided")
def restride(step: Step, x: ir.Expr, *_: Any) -> ir.Expr:
    require(only_restrides(step.node), "it depends on where elements lie")
    return x


def only_restrides(node: torch.fx.Node) -> bool:
    """Whether an `as_strided` changes only the strides of unit axes, as after a global pooling."""
    if node.target is not torch.ops.aten.as_strided.default:
        return False
    before, after = node.args[0].meta["val"], node.meta["val"]

    def places(tensor: torch.Tensor) -> list[Any]:
        pairs = zip(tensor.shape, tensor.stride(), strict=True)
        strides = [0 if statically_known_true(size == 1) else stride for size, stride in pairs]
        return [tensor.storage_offset(), *tensor.shape, *strides]

    return statically_known_true(sym_eq(places(before), places(after)))


@converts("expand", "scalar_tensor")
def expand(step: Step, x: Any, *_: Any) -> ir.Expr:
    return step.spread(x)


@converts("full", "full_like", "fill.Scalar", "copy")
def fill(step: Step, _like: Any, value: Any, *_options: Any) -> ir.Expr:
    return step.spread(value)


@converts("empty.memory_format", "empty_strided", "empty_permuted")
def empty(step: Step, *_: Any) -> ir.Expr:
    return step.spread(0)


@converts("arange.start_step")
def arange(step: Step, start: Any, _end: Any, stride: Any, *_options: Any) -> ir.Expr:
    wide = "float64" if "float" in step.dtype else "int64"
    values = step.tensor(op.arange(0, step.shape[0], 1, "int64"), wide)
    if not isinstance(stride, int) or stride != 1:
        values = values * step.tensor(stride, wide)
    return values if isinstance(start, int) and start == 0 else values + step.tensor(start, wide)


@converts("permute")
def permute(step: Step, x: ir.Expr, axes: list[int]) -> ir.Expr:
    return op.permute_dims(x, [axis % x.ty.ndim for axis in axes])


@converts("slice.Tensor")
def slice_(step: Step, x: ir.Expr, axis: int, start: Any, _end: Any, stride: Any) -> ir.Expr:
    axis %= x.ty.ndim
    first = _clamped(start, shape_of(x)[axis])
    return _take_run(x, axis, first, as_index(step.shape[axis]), stride)


@converts("slice_scatter")
def replace_slice(step: Step, x: ir.Expr, part: ir.Expr, axis: int, *bounds: Any) -> ir.Expr:
    start, _end, stride = bounds
    require(stride == 1, "a step is not supported")
    axis %= x.ty.ndim
    extent = shape_of(x)[axis]
    first = _clamped(start, extent)
    end = first + shape_of(part)[axis]
    before, after = _take_run(x, axis, 0, first, 1), _take_run(x, axis, end, extent - end, 1)
    return op.concat([before, step.tensor(part, step.dtype), after], axis)


@converts("select.int")
def select(step: Step, x: ir.Expr, axis: int, index: Any) -> ir.Expr:
    axis %= x.ty.ndim
    return step.reshaped(_take_run(x, axis, _from_start(index, shape_of(x)[axis]), 1, 1))


@converts("split_with_sizes")
def split(step: Step, x: ir.Expr, sizes: list[Any], axis: int) -> list[ir.Expr]:
    axis %= x.ty.ndim
    return [_take_run(x, axis, sum(sizes[:i]), size, 1) for i, size in enumerate(sizes)]


@converts("cat")
def concatenate(step: Step, parts: list[ir.Expr], axis: int) -> ir.Expr:
    # PyTorch skips a part of shape [0], whatever the rank of the others.
    kept = [step.tensor(x, step.dtype) for x in parts if x.ty.ndim == len(step.shape)]
    return op.concat(kept, axis % len(step.shape))


@converts("repeat")
def repeat(step: Step, x: ir.Expr, counts: list[Any]) -> ir.Expr:
    extents = [1] * (len(counts) - x.ty.ndim) + shape_of(x)
    x = op.reshape(x, relax.ShapeExpr([n for extent in extents for n in (1, extent)]))
    pairs = zip(counts, extents, strict=True)
    return step.reshaped(op.broadcast_to(x, relax.ShapeExpr([n for pair in pairs for n in pair])))


@converts("flip")
def flip(step: Step, x: ir.Expr, axes: list[int]) -> ir.Expr:
    for axis in axes:
        x = op.flip(x, axis)
    return x


@converts("constant_pad_nd")
def pad(step: Step, x: ir.Expr, widths: list[Any], value: Any) -> ir.Expr:
    require(all(isinstance(n, int) and n >= 0 for n in widths), "it crops, or pads by a variable")
    pairs = [widths[i : i + 2] for i in range(0, len(widths), 2)]
    flat = [0, 0] * (x.ty.ndim - len(pairs)) + [n for pair in reversed(pairs) for n in pair]
    return op.nn.pad(x, flat, "constant", float(value))


@converts("embedding")
def embedding(step: Step, table: ir.Expr, indices: ir.Expr, *_for_training: Any) -> ir.Expr:
    return op.take(table, indices, axis=0)


@converts("index_select")
def index_select(step: Step, x: ir.Expr, axis: int, indices: ir.Expr) -> ir.Expr:
    return step.reshaped(op.take(x, indices, axis))


@converts("gather")
def gather(step: Step, x: ir.Expr, axis: int, indices: ir.Expr, _sparse_grad: bool) -> ir.Expr:
    return op.gather_elements(x, indices, axis % x.ty.ndim)


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(step: Step, x: ir.Expr, indices: list[ir.Expr | None]) -> ir.Expr:
    """Indexes adjacent axes, by flattening them into one."""
    axes = [axis for axis, picks in enumerate(indices) if picks is not None]
    require(axes == list(range(axes[0], axes[-1] + 1)), "the indexed axes must be adjacent")
    require(all(tensor_dtype(indices[a]) in ("int32", "int64") for a in axes), "it uses a mask")
    extents, zero = shape_of(x), step.tensor(0, "int64")
    offset, is_inside = None, None
    for axis in axes:
        picks, extent = step.tensor(indices[axis], "int64"), step.tensor(extents[axis], "int64")
        picks = step.emit(op.where(picks < zero, picks + extent, picks))
        fits = op.logical_and(picks >= zero, picks < extent)
        offset = picks if offset is None else offset * extent + picks
        is_inside = fits if is_inside is None else op.logical_and(is_inside, fits)
    # An index that is out of range must not pass for one in another row.
    offset = op.where(is_inside, offset, step.tensor(2**62, "int64"))
    flat = op.reshape(x, [*extents[: axes[0]], -1, *extents[axes[-1] + 1 :]])
    return op.take(flat, offset, axes[0])


def _from_start(position: Any, extent: Any) -> Any:
    if isinstance(position, int):
        return position + extent if position < 0 else position
    return tirx.Select(position < 0, position + extent, position)


def _clamped(start: Any, extent: Any) -> Any:
    if start is None or is_static(start, 0):
        return 0
    return least(greatest(_from_start(start, extent), 0), extent)


def _take_run(x: ir.Expr, axis: int, first: Any, count: Any, stride: Any) -> ir.Expr:
    end = first + greatest((count - 1) * stride + 1, 0) if stride != 1 else first + count
    return op.strided_slice(x, [axis], [first], [end], [stride], assume_inbound=True)
