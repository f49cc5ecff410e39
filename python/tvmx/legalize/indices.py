"""Checks the indices of a gather or scatter, in a small kernel of its own.

The op reads that kernel's result, so it runs after the check, needs no test in its own loops,
and may be parallel: an error raised in a parallel loop can get lost.
"""

from collections.abc import Callable, Sequence

import numpy as np
from tvm import relax, te, tirx
from tvm.ir import Call, Expr
from tvm.relax import BlockBuilder

from tvmx.kernel.index import as_index, estimate
from tvmx.legalize.scalars import index, is_float, is_signed, unsigned
from tvmx.legalize.stages import (
    Index,
    Rows,
    assertion,
    loops,
    on_gpu,
    product,
    statement_stage,
    static,
)
from tvmx.legalize.table import OPAQUE, is_constant, is_tensor, short_name

# From so many indices on, a CPU counts the faults in each long row on all its threads.
_MANY = 20_000
_LONG_ROW = 256


def checked_indices(
    builder: BlockBuilder,
    call: Call,
    indices: Expr,
    extents: Sequence[Expr],
    ignored: int | None = None,
) -> Expr:
    """Return `indices` as int64 in [0, extent), or raise IndexError when the program runs.

    A negative index counts from the end. With several extents, the last axis of `indices` has
    one index for each. An index equal to `ignored` becomes -1.
    """
    if is_constant(indices) and ignored is None:
        known = _checked_now(indices.value.numpy(), [static(extent) for extent in extents])
        if known is not None:
            return known
    if isinstance(indices, tirx.IntImm):
        return checked_indices(builder, call, relax.const(indices.value, "int64"), extents)

    message = f"{short_name(call)}: {_complaint(extents)}"
    if on_gpu() or not is_tensor(indices) or _size(indices.ty.shape) < _MANY:
        return _emit_check(builder, _checking_stage, indices, list(extents), ignored, message)
    faults = builder.emit_te(
        _count_faults, indices, list(extents), ignored, primfunc_name_hint="count_faults"
    )
    zero = _emit_check(builder, _zero_stage, faults, message)
    return builder.emit_te(
        _counted_from_start, indices, list(extents), ignored, zero, primfunc_name_hint="positions"
    )


def _size(shape: Index) -> int:
    return estimate(as_index(product(shape)))


def _emit_check(builder: BlockBuilder, stage: Callable[..., te.Tensor], *args: object) -> Expr:
    return builder.emit_te(
        stage, *args, primfunc_name_hint="check_indices", primfunc_attrs={"op_pattern": OPAQUE}
    )


def _checked_now(values: np.ndarray, extents: list[int | None]) -> Expr | None:
    if None in extents or values.dtype.kind not in "iu":
        return None
    sizes = np.array(extents[0] if len(extents) == 1 else extents, "int64")
    if not ((-sizes <= values) & (values < sizes)).all():
        return None  # an error only if the program gets here
    values = values.astype("int64")
    return relax.const(np.where(values < 0, values + sizes, values), "int64")


def _complaint(extents: Index) -> str:
    sizes = ", ".join(str(static(n)) if static(n) is not None else "?" for n in extents)
    if len(extents) > 1:
        return f"an index is out of range for axes of lengths ({sizes})"
    return "an index is out of range" + ("" if sizes == "?" else f" for an axis of length {sizes}")


def _position(raw: Expr, at: Index, extents: Index, ignored: int | None) -> tuple[Expr, Expr]:
    """Return an index counted from the start, and whether it is valid."""
    extent = extents[0]
    for axis in range(1, len(extents)):
        extent = tirx.Select(at[-1] >= axis, extents[axis], extent)
    value = raw.astype("int64")
    if is_signed(raw.ty) or is_float(raw.ty):
        value = tirx.Select(value < 0, value + extent, value)
    valid = tirx.all(value >= 0, unsigned(value) < unsigned(extent))
    if ignored is None:
        return value, valid
    is_ignored = tirx.EQ(raw.astype("int64"), index(ignored))
    return tirx.Select(is_ignored, index(-1), value), tirx.any(is_ignored, valid)


def _checking_stage(
    source: te.Tensor | Expr, extents: Index, ignored: int | None, message: str
) -> te.Tensor:
    tensor = source if isinstance(source, te.Tensor) else te.compute([], lambda: source, "index")

    def body(out: tirx.Buffer, indices: tirx.Buffer) -> tirx.Stmt:
        def check(*at: Expr) -> tirx.Stmt:
            value, valid = _position(tirx.BufferLoad(indices, at), at, extents, ignored)
            store = tirx.BufferStore(out, value, at)
            return tirx.SeqStmt([assertion(valid, IndexError, message), store])

        return loops(tensor.shape, check)

    return statement_stage(tensor.shape, "int64", [tensor], body, "checked")


def _count_faults(source: te.Tensor, extents: Index, ignored: int | None) -> te.Tensor:
    def fault(*at: Expr) -> Expr:
        return tirx.Select(_position(source(*at), at, extents, ignored)[1], index(0), index(1))

    shape = list(source.shape)
    first = max(dim for dim in range(len(shape)) if _size(shape[dim:]) >= _LONG_ROW)
    return Rows(shape, range(first, len(shape))).reduce("sum", fault, "faults")


def _counted_from_start(
    source: te.Tensor, extents: Index, ignored: int | None, zero: te.Tensor
) -> te.Tensor:
    def value(*at: Expr) -> Expr:
        return _position(source(*at), at, extents, ignored)[0] + zero()

    return te.compute(source.shape, value, "positions")


def _zero_stage(faults: te.Tensor, message: str) -> te.Tensor:
    """A zero that exists only once no row has been found to have a fault."""

    def body(out: tirx.Buffer, counts: tirx.Buffer) -> tirx.Stmt:
        def check(*row: Expr) -> tirx.Stmt:
            return assertion(tirx.BufferLoad(counts, row) < 1, IndexError, message)

        return tirx.SeqStmt([loops(faults.shape, check), tirx.BufferStore(out, index(0), [])])

    return statement_stage([], "int64", [faults], body, "zero")
