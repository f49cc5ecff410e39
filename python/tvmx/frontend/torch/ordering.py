"""Converters of ATen's sorts and scatters."""

from typing import Any

from tvm import ir, relax
from tvm.relax import op

from tvmx.frontend.torch.step import Step, converts, require
from tvmx.transform.rewriter import shape_of


@converts("sort")
def sort(step: Step, x: ir.Expr, axis: int, descending: bool) -> list[ir.Expr]:
    order = step.emit(op.argsort(x, axis, descending, "int64"))
    return [op.gather_elements(x, order, axis % x.ty.ndim), order]


@converts("sort.stable")
def stable_sort(step: Step, x: ir.Expr, _stable: Any, axis: int, descending: bool) -> list[ir.Expr]:
    return sort(step, x, axis, descending)


@converts("topk")
def top_k(step: Step, x: ir.Expr, k: Any, axis: int, largest: bool, _sorted: bool) -> list[ir.Expr]:
    require(isinstance(k, int) and k > 0, "k must be static and positive")
    both = step.emit(op.topk(x, k, axis, "both", largest, "int64"))
    return [both[0], both[1]]


@converts("scatter.src", "scatter.value")
def scatter(
    step: Step, x: ir.Expr, axis: int, indices: ir.Expr, source: Any, reduction: str = "update"
) -> ir.Expr:
    """The source may be a number, or larger than the indices."""
    source, extents = step.tensor(source, step.dtype), shape_of(indices)
    if rank := source.ty.ndim:
        source = op.strided_slice(source, [*range(rank)], [0] * rank, extents, assume_inbound=True)
    updates = op.broadcast_to(source, relax.ShapeExpr(extents))
    return op.scatter_elements(x, indices, updates, axis % x.ty.ndim, reduction)


@converts("scatter_add")
def scatter_add(step: Step, x: ir.Expr, axis: int, indices: ir.Expr, source: ir.Expr) -> ir.Expr:
    return scatter(step, x, axis, indices, source, "add")
