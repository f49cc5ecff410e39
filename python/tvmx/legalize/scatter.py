"""Ops that write at indices known only at run time, in index order, so duplicates are defined."""

import operator
from collections.abc import Callable

from tvm import te, tirx
from tvm.ir import Call, Expr
from tvm.relax import BlockBuilder

from tvmx.legalize import arithmetic
from tvmx.legalize.gather import checked_per_axis
from tvmx.legalize.imperative import threaded_loops
from tvmx.legalize.indices import checked_indices
from tvmx.legalize.scalars import cast, like, wide_dtype
from tvmx.legalize.stages import (
    Index,
    broadcast_index,
    broadcast_shape,
    flatten_index,
    loops,
    on_gpu,
    product,
    replaced,
    same,
    statement_stage,
    unflatten_index,
)
from tvmx.legalize.table import Op, call_kernel, lowering, operands

_REDUCTIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "update": lambda _, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "mean": lambda old, new: arithmetic.divide(old + new, like(old, 2)),
    "min": tirx.min,
    "max": tirx.max,
}

# Given an update's index and the buffers of indices, returns where the update goes.
Destination = Callable[[Index, list[tirx.Buffer]], Index]


def _scatter(
    data: te.Tensor,
    updates: te.Tensor,
    indices: list[te.Tensor],
    destination: Destination,
    reduction: str,
) -> te.Tensor:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be one of {list(_REDUCTIONS)}, not {reduction!r}")
    dtype = str(data.dtype) if reduction == "update" else wide_dtype(data.dtype)
    if data.dtype == "bool" and reduction == "add":
        reduction = "max"

    def body(
        out: tirx.Buffer, old: tirx.Buffer, new: tirx.Buffer, *where: tirx.Buffer
    ) -> tirx.Stmt:
        def copy(*at: Expr) -> tirx.Stmt:
            return tirx.BufferStore(out, cast(tirx.BufferLoad(old, at), dtype), at)

        def write(*at: Expr) -> tirx.Stmt:
            place = destination(at, list(where))
            pair = tirx.BufferLoad(out, place), cast(tirx.BufferLoad(new, at), dtype)
            return tirx.BufferStore(out, _REDUCTIONS[reduction](*pair), place)

        copying = (loops if on_gpu() else threaded_loops)(data.shape, copy)
        return tirx.SeqStmt([copying, loops(updates.shape, write)])

    return statement_stage(data.shape, dtype, [data, updates, *indices], body, "scatter")


@lowering("scatter_elements", "scatter_nd")
def scatter(builder: BlockBuilder, call: Call) -> Expr:
    x, indices, updates = call.args
    outer = indices.ty.ndim - 1
    if call.op.name == "relax.scatter_nd":
        extents = list(x.ty.shape)[: int(indices.ty.shape[-1])]

        def destination(at: Index, where: list[tirx.Buffer]) -> Index:
            chosen = [tirx.BufferLoad(where[0], [*at[:outer], n]) for n in range(len(extents))]
            return [*chosen, *at[outer:]]
    else:
        axis = call.attrs.axis % x.ty.ndim
        extents = [x.ty.shape[axis]]

        def destination(at: Index, where: list[tirx.Buffer]) -> Index:
            return replaced(at, axis, tirx.BufferLoad(where[0], at))

    def compute(op: Op, data: te.Tensor, chosen: te.Tensor, new: te.Tensor) -> te.Tensor:
        return _scatter(data, new, [chosen], destination, op.attrs.reduction)

    checked = checked_indices(builder, call, indices, extents) if extents else indices
    return call_kernel(builder, call, compute, x, checked, updates, fusable=False)


@lowering("index_put")
def index_put(builder: BlockBuilder, call: Call) -> Expr:
    x, indices, values = operands(call)

    def compute(op: Op, data: te.Tensor, chosen: list[te.Tensor], new: te.Tensor) -> te.Tensor:
        shape = broadcast_shape([each.shape for each in chosen])

        def value(*at: Expr) -> Expr:
            if values_broadcast(list(new.shape), shape):
                return new(*broadcast_index(at, new.shape))
            return new(*unflatten_index(flatten_index(at, shape), list(new.shape)))

        def destination(at: Index, where: list[tirx.Buffer]) -> Index:
            return [tirx.BufferLoad(each, broadcast_index(at, each.shape)) for each in where]

        updates = te.compute(shape, value, name="updates")
        return _scatter(
            data, updates, chosen, destination, "add" if op.attrs.accumulate else "update"
        )

    checked = checked_per_axis(builder, call, indices if isinstance(indices, list) else [indices])
    return call_kernel(builder, call, compute, x, checked, values, fusable=False)


def values_broadcast(values: Index, indices: Index) -> bool:
    """Whether `index_put` broadcasts its values. If not, it reads them in row-major order."""
    return len(values) <= len(indices) and all(
        same(a, 1) or same(a, b) for a, b in zip(values[::-1], indices[::-1], strict=False)
    )


@lowering("grad.take_backward")
def take_backward(builder: BlockBuilder, call: Call) -> Expr:
    gradient, x, indices = call.args
    flat = call.attrs.axis is None
    axis = 0 if flat else call.attrs.axis % x.ty.ndim
    end = axis + indices.ty.ndim

    def compute(op: Op, updates: te.Tensor, chosen: te.Tensor) -> te.Tensor:
        def destination(at: Index, where: list[tirx.Buffer]) -> Index:
            i = tirx.BufferLoad(where[0], at[axis:end])
            return unflatten_index(i, op.shape) if flat else [*at[:axis], i, *at[end:]]

        zeros = te.compute(op.shape, lambda *_: tirx.const(0, op.dtype), name="zeros")
        return _scatter(zeros, updates, [chosen], destination, "add")

    extent = product(x.ty.shape) if flat else x.ty.shape[axis]
    checked = checked_indices(builder, call, indices, [extent])
    return call_kernel(builder, call, compute, gradient, checked, fusable=False)
