"""Ops that read at indices known only at run time."""

import math

from tvm import te, tirx
from tvm.ir import Call, Expr
from tvm.relax import BlockBuilder

from tvmx.legalize.indices import checked_indices
from tvmx.legalize.scalars import cast, index, is_float
from tvmx.legalize.stages import broadcast_read, on_gpu, replaced
from tvmx.legalize.table import INJECTIVE, Op, call_kernel, is_constant, lowering


@lowering("take")
def take(builder: BlockBuilder, call: Call) -> Expr:
    """Only the default mode raises. The others say what an index out of range gives."""
    x, indices = call.args
    axis, mode = (call.attrs.axis or 0) % x.ty.ndim, call.attrs.mode
    if mode not in ("fast", "clip", "wrap", "nan"):
        raise ValueError(f"there is no mode {mode!r}")
    if mode == "nan" and not is_float(x.ty.dtype):
        raise TypeError("the mode 'nan' needs a float tensor")
    if mode == "fast":
        indices = checked_indices(builder, call, indices, [x.ty.shape[axis]])
        if is_constant(indices) and indices.ty.ndim == 0:
            indices = index(int(indices.value.numpy()))

    def compute(op: Op, data: te.Tensor, chosen: te.Tensor | Expr) -> te.Tensor:
        extent, end = data.shape[axis], len(op.shape) - (data.ndim - 1 - axis)

        def value(*at: Expr) -> Expr:
            i = (chosen(*at[axis:end]) if isinstance(chosen, te.Tensor) else chosen).astype("int64")
            if mode == "clip":
                i = tirx.min(tirx.max(i, 0), extent - 1)
            elif mode == "wrap":
                i %= tirx.max(extent, 1)
            element = data(*at[:axis], i, *at[end:])
            if mode != "nan":
                return element
            nan = cast(tirx.const(math.nan, "float32"), op.dtype)
            return tirx.if_then_else(tirx.all(i >= 0, i < extent), element, nan)

        return te.compute(op.shape, value, name=op.name)

    return call_kernel(builder, call, compute, x, indices)


@lowering("gather_elements")
def gather_elements(builder: BlockBuilder, call: Call) -> Expr:
    x, indices = call.args
    axis = call.attrs.axis % x.ty.ndim

    def compute(op: Op, data: te.Tensor, chosen: te.Tensor) -> te.Tensor:
        return te.compute(op.shape, lambda *at: data(*replaced(at, axis, chosen(*at))), op.name)

    checked = checked_indices(builder, call, indices, [x.ty.shape[axis]])
    # There are as many indices as results, so a pass over them would take as long as the gather.
    return call_kernel(builder, call, compute, x, checked, pattern=None if on_gpu() else INJECTIVE)


@lowering("gather_nd")
def gather_nd(builder: BlockBuilder, call: Call) -> Expr:
    x, indices = call.args
    batch, depth = call.attrs.batch_dims, int(indices.ty.shape[-1])
    outer = indices.ty.ndim - 1

    def compute(op: Op, data: te.Tensor, chosen: te.Tensor) -> te.Tensor:
        def value(*at: Expr) -> Expr:
            return data(*at[:batch], *(chosen(*at[:outer], n) for n in range(depth)), *at[outer:])

        return te.compute(op.shape, value, name=op.name)

    if depth:
        indices = checked_indices(builder, call, indices, list(x.ty.shape)[batch : batch + depth])
    return call_kernel(builder, call, compute, x, indices)


@lowering("index_tensor")
def index_tensor(builder: BlockBuilder, call: Call) -> Expr:
    x, indices = call.args

    def compute(op: Op, data: te.Tensor, chosen: list[te.Tensor]) -> te.Tensor:
        outer = len(op.shape) - (data.ndim - len(chosen))
        return te.compute(
            op.shape,
            lambda *at: data(*(broadcast_read(c, at[:outer]) for c in chosen), *at[outer:]),
            name=op.name,
        )

    return call_kernel(builder, call, compute, x, checked_per_axis(builder, call, indices.fields))


def checked_per_axis(builder: BlockBuilder, call: Call, indices: list[Expr]) -> list[Expr]:
    """Check one tensor of indices against each leading axis of the call's first argument."""
    shape = call.args[0].ty.shape
    return [checked_indices(builder, call, each, [shape[n]]) for n, each in enumerate(indices)]


@lowering("reverse_sequence")
def reverse_sequence(builder: BlockBuilder, call: Call) -> Expr:
    """As in TVM, a length is clamped to the axis."""
    x, lengths = call.args
    axis, batch_axis = call.attrs.seq_axis % x.ty.ndim, call.attrs.batch_axis % x.ty.ndim

    def compute(op: Op, data: te.Tensor, ends: te.Tensor) -> te.Tensor:
        def value(*at: Expr) -> Expr:
            length = tirx.min(ends(at[batch_axis]).astype("int64"), data.shape[axis])
            source = tirx.Select(at[axis] < length, length - 1 - at[axis], at[axis])
            return data(*replaced(at, axis, source))

        return te.compute(op.shape, value, name=op.name)

    return call_kernel(builder, call, compute, x, lengths)
