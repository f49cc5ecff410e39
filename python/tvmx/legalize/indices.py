"""Checks the indices of a gather or scatter, in a small kernel of its own.

The op reads that kernel's result, so it runs after the check, needs no test in its own loops,
and may be parallel: an error raised in a parallel loop can get lost.
"""

from collections.abc import Sequence

import numpy as np
from tvm import relax, te, tirx
from tvm.ir import Call, Expr
from tvm.relax import BlockBuilder

from tvmx.legalize.scalars import index, is_float, is_signed, unsigned
from tvmx.legalize.stages import Index, assertion, loops, statement_stage, static
from tvmx.legalize.table import OPAQUE, is_constant, short_name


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

    def stage(source: te.Tensor | Expr, sizes: Index) -> te.Tensor:
        if not isinstance(source, te.Tensor):
            scalar = source
            source = te.compute([], lambda: scalar, name="index")
        return _checking_stage(source, sizes, ignored, f"{short_name(call)}: {_complaint(extents)}")

    return builder.emit_te(
        stage,
        indices,
        list(extents),
        primfunc_name_hint="check_indices",
        primfunc_attrs={"op_pattern": OPAQUE},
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


def _counted_from_start(raw: Expr, at: Index, extents: Index) -> tuple[Expr, Expr]:
    """Return an index and the extent that it must be under."""
    extent = extents[0]
    for axis in range(1, len(extents)):
        extent = tirx.Select(at[-1] >= axis, extents[axis], extent)
    value = raw.astype("int64")
    if is_signed(raw.ty) or is_float(raw.ty):
        value = tirx.Select(value < 0, value + extent, value)
    return value, extent


def _unless_ignored(raw: Expr, ignored: int | None, value: Expr, instead: Expr) -> Expr:
    if ignored is None:
        return value
    return tirx.Select(tirx.EQ(raw.astype("int64"), index(ignored)), instead, value)


def _checking_stage(
    source: te.Tensor, extents: Index, ignored: int | None, message: str
) -> te.Tensor:
    def body(out: tirx.Buffer, indices: tirx.Buffer) -> tirx.Stmt:
        def check(*at: Expr) -> tirx.Stmt:
            raw = tirx.BufferLoad(indices, at)
            value, extent = _counted_from_start(raw, at, extents)
            inside = tirx.all(value >= 0, unsigned(value) < unsigned(extent))
            valid = _unless_ignored(raw, ignored, inside, tirx.const(True, "bool"))
            return tirx.SeqStmt(
                [
                    assertion(valid, IndexError, message),
                    tirx.BufferStore(out, _unless_ignored(raw, ignored, value, index(-1)), at),
                ]
            )

        return loops(source.shape, check)

    return statement_stage(source.shape, "int64", [source], body, "checked")
