"""Max and min that keep NaN. TVM's own give their second operand when either one is NaN."""

import math

import tvm_ffi
from tvm import ir, tirx

from tvmx.kernel.stages import dtype_of
from tvmx.kernel.walk import nodes


def may_drop_nan(combiner: type, operand: ir.Expr) -> bool:
    return combiner in (tirx.Max, tirx.Min) and "float" in dtype_of(operand)


def is_number(value: ir.Expr) -> bool:
    return isinstance(value.value if isinstance(value, tirx.Broadcast) else value, tirx.FloatImm)


def keeping_nan(combiner: type, first: ir.Expr, second: ir.Expr) -> ir.Expr:
    """The operands are used more than once, so they should be names or numbers."""
    if is_number(second):
        first, second = second, first  # only the first needs a test, and LLVM drops a number's
    wins = (tirx.GT if combiner is tirx.Max else tirx.LT)(first, second)
    is_nan = tirx.call_intrin(wins.ty, "tirx.isnan", first)
    nan = tirx.const(math.nan, dtype_of(first).split("x")[0])
    if (lanes := first.ty.dtype.lanes) > 1:
        nan = tirx.Broadcast(nan, lanes)
    # With `first` in place of the constant, LLVM merges the selects and loses its max instruction.
    return tirx.Select(is_nan, nan, tirx.Select(wins, first, second))


def with_nan_kept(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Rewrite every floating-point max and min of a kernel."""

    def rewrite(extreme: tirx.Max | tirx.Min) -> ir.Expr:
        if not may_drop_nan(type(extreme), extreme):
            return extreme
        if _is_emulated(extreme):
            return keeping_nan(type(extreme), extreme.a, extreme.b)
        first, second = (tirx.Var(name, dtype_of(extreme)) for name in "ab")
        result = keeping_nan(type(extreme), first, second)
        return tirx.Let(first, extreme.a, tirx.Let(second, extreme.b, result))

    return func.with_body(tvm_ffi.structural_map(func.body, ((tirx.Max, tirx.Min), rewrite)))


def _is_emulated(value: ir.Expr) -> bool:
    """Whether it uses bfloat16 or float8, which TVM fails to lower inside the value of a Let."""
    return any(str(ty.dtype).startswith(("bfloat", "float8")) for ty in nodes(value, ir.PrimType))


def would_fold_as_integers(expr: ir.Expr, args: list[ir.Expr]) -> bool:
    """Whether TVM would take floats for integers: in `x - x`, `x <= x`, `0 * x` or `-1 % x`."""
    if len(args) != 2 or "float" not in dtype_of(args[0]):
        return False
    if isinstance(expr, tirx.Mod):
        return True
    if isinstance(expr, tirx.Mul | tirx.Div | tirx.FloorDiv | tirx.FloorMod):
        return any(map(_is_zero, args))
    return isinstance(expr, tirx.Sub | tirx.LE | tirx.GE) and args[0].same_as(args[1])


def _is_zero(value: ir.Expr) -> bool:
    if isinstance(value, tirx.Cast):
        return _is_zero(value.value)
    return isinstance(value, tirx.FloatImm | tirx.IntImm) and value.value == 0
