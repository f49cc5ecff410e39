"""Unsigned arithmetic that wraps. TVM tells LLVM that it cannot, from 32 bits up.

In twice the width that is true, and LLVM makes the operation narrow again.
"""

import tvm_ffi
from tvm import ir, tirx

_WIDE_KINDS = {tirx.Add: "int", tirx.Sub: "int", tirx.Mul: "uint"}


def may_wrap(kind: type, operand: ir.Expr) -> bool:
    return kind in _WIDE_KINDS and str(operand.ty.dtype).startswith(("uint32", "uint64"))


def wrapping(kind: type, first: ir.Expr, second: ir.Expr) -> ir.Expr:
    dtype = first.ty.dtype
    wide = tvm_ffi.dtype(f"{_WIDE_KINDS[kind]}{2 * dtype.bits}").with_lanes(dtype.lanes)
    return tirx.Cast(str(dtype), kind(tirx.Cast(str(wide), first), tirx.Cast(str(wide), second)))


def with_wrapping(func: tirx.PrimFunc) -> tirx.PrimFunc:
    def rewrite(expr: ir.Expr) -> ir.Expr:
        return wrapping(type(expr), expr.a, expr.b) if may_wrap(type(expr), expr) else expr

    return func.with_body(tvm_ffi.structural_map(func.body, (tuple(_WIDE_KINDS), rewrite)))
