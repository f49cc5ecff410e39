"""The record, kept on a kernel, of the precision that its matrix products may use."""

from typing import Literal, get_args

from tvm import IRModule, tirx
from tvm.ir.transform import Pass, PassContext

Precision = Literal["float32", "bfloat16"]

_ATTR = "tvmx.precision"


def AllowPrecision(precision: Precision) -> Pass:
    """Mark every kernel, which also keeps its tuning records apart from other precisions'."""
    if precision not in get_args(Precision):
        raise ValueError(f"precision must be 'float32' or 'bfloat16', not {precision!r}")

    def mark(func: tirx.PrimFunc, _mod: IRModule, _ctx: PassContext) -> tirx.PrimFunc:
        return func if precision == "float32" else func.with_attr(_ATTR, precision)

    return tirx.transform.prim_func_pass(mark, opt_level=0, name="tvmx.AllowPrecision")


def precision_of(func: tirx.PrimFunc) -> str:
    return str(func.attrs.get(_ATTR, "float32"))
