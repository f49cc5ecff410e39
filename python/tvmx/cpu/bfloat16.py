"""bfloat16 as 16-bit words, since TVM's own emulation of it takes no masked or named vectors."""

import ml_dtypes
import numpy as np
from tvm import ir, tirx

from tvmx.kernel.builder import StatementBuilder
from tvmx.kernel.stages import dtype_of, is_call, operands

BFLOAT16, WORD = "bfloat16", "uint16"


def stored_as(dtype: str) -> str:
    return WORD if dtype == BFLOAT16 else dtype


def computes_with_it(expr: ir.Expr) -> bool:
    """Whether an operation needs the value of a bfloat16, and not just its bits."""
    moves_bits = isinstance(expr, tirx.Select) or is_call(expr, "tirx.reinterpret")
    return not moves_bits and BFLOAT16 in map(dtype_of, (expr, *operands(expr)))


def constant(number: float) -> ir.Expr:
    return tirx.const(int(np.array(number, ml_dtypes.bfloat16).view(WORD)), WORD)


def widen(words: ir.Expr) -> ir.Expr:
    bits = tirx.Cast(_like(words, "uint32"), words)
    return tirx.reinterpret(_like(words, "float32"), bits << _number(words, 16))


def narrow(b: StatementBuilder, value: ir.Expr) -> ir.Expr:
    """Round to nearest, ties to even, and keep subnormals."""
    value = b.let(value)
    bits = tirx.reinterpret(_like(value, "uint32"), value)
    nearest = bits + _number(value, 0x7FFF) + ((bits >> _number(value, 16)) & _number(value, 1))
    is_nan = tirx.call_intrin(_like(value, "bool"), "tirx.isnan", value)
    rounded = b.let(tirx.Select(is_nan, _number(value, 0x7FC00000), nearest))
    return b.let(tirx.Cast(_like(value, WORD), rounded >> _number(value, 16)))


def _like(value: ir.Expr, dtype: str) -> str:
    lanes = value.ty.dtype.lanes
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def _number(like: ir.Expr, number: int) -> ir.Expr:
    scalar, lanes = tirx.const(number, "uint32"), like.ty.dtype.lanes
    return scalar if lanes == 1 else tirx.Broadcast(scalar, lanes)
