"""Ops that make a tensor from little or nothing."""

import math

from tvm import relax, te, tirx
from tvm.ir import Call, Expr
from tvm.relax import BlockBuilder

from tvmx.legalize.scalars import cast, is_float, like
from tvmx.legalize.table import Op, call_kernel, kernel, lowering


@lowering("zeros", "zeros_like", "ones", "ones_like")
def zeros_or_ones(builder: BlockBuilder, call: Call) -> Expr:
    return call_kernel(builder, call, _fill, int("ones" in call.op.name))


@lowering("full", "full_like")
def full(builder: BlockBuilder, call: Call) -> Expr:
    return call_kernel(builder, call, _fill, call.args[1])


def _fill(op: Op, value: te.Tensor | Expr | int) -> te.Tensor:
    scalar = value() if isinstance(value, te.Tensor) else tirx.convert(value)
    return te.compute(op.shape, lambda *_: cast(scalar, op.dtype), name=op.name)


@lowering("eye", "eye_like")
def eye(builder: BlockBuilder, call: Call) -> Expr:
    def compute(op: Op, offset: Expr) -> te.Tensor:
        return te.compute(op.shape, lambda i, j: cast(tirx.EQ(j - i, offset), op.dtype), op.name)

    return call_kernel(builder, call, compute, call.args[-1].astype("int64"))


@kernel("tril", "triu")
def triangle(op: Op, x: te.Tensor, offset: te.Tensor | Expr) -> te.Tensor:
    diagonal = (offset() if isinstance(offset, te.Tensor) else offset).astype("int64")

    def value(*at: Expr) -> Expr:
        above = at[-1] - at[-2]
        kept = above <= diagonal if op.name == "tril" else above >= diagonal
        return tirx.Select(kept, x(*at), tirx.const(0, op.dtype))

    return te.compute(op.shape, value, name=op.name)


@kernel("arange")
def arange(op: Op, start: Expr, _: Expr, step: Expr) -> te.Tensor:
    exact = "float64" if is_float(start.ty) or is_float(step.ty) else "int64"
    first, stride = start.astype(exact), step.astype(exact)
    return te.compute(op.shape, lambda i: cast(first + i.astype(exact) * stride, op.dtype), op.name)


@kernel("hamming_window")
def hamming_window(op: Op, size: Expr, periodic: Expr, alpha: Expr, beta: Expr) -> te.Tensor:
    dtype = "float64" if op.dtype == "float64" else "float32"
    period = tirx.max(size - 1 + periodic.astype("bool").astype("int64"), 1).astype(dtype)

    def value(i: Expr) -> Expr:
        angle = i.astype(dtype) * like(period, 2 * math.pi) / period
        curve = alpha.astype(dtype) - beta.astype(dtype) * tirx.cos(angle)
        return cast(tirx.Select(size > 1, curve, like(curve, 1)), op.dtype)

    return te.compute(op.shape, value, name=op.name)


@kernel("one_hot")
def one_hot(op: Op, indices: te.Tensor, on: Expr, off: Expr) -> te.Tensor:
    """An index outside [0, depth) gives a row with no hot element."""
    axis = op.attrs.axis % len(op.shape)

    def value(*at: Expr) -> Expr:
        chosen = indices(*at[:axis], *at[axis + 1 :]).astype("int64")
        return tirx.Select(tirx.EQ(chosen, at[axis]), on, off)

    return te.compute(op.shape, value, name=op.name)


def empty_result(builder: BlockBuilder, call: Call) -> Expr:
    """Return the result of a call that has no elements, without computing it."""

    def nothing(ty: relax.TensorType) -> Expr:
        return builder.call_te(
            lambda shape: te.compute(shape, lambda *_: tirx.const(0, str(ty.dtype)), name="empty"),
            ty.shape,
            primfunc_name_hint="empty",
            ty_args=[ty],
        )

    if isinstance(call.ty, relax.TupleType):
        return relax.Tuple([builder.emit(nothing(ty)) for ty in call.ty.fields])
    return nothing(call.ty)
