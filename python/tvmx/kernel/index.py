"""Arithmetic on extents and offsets, done in Python whenever they are static."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import tvm_ffi
from tvm import ir, sym, tirx

# An int where the value is known, else an int64 expression.
Index: TypeAlias = int | ir.Expr
Env: TypeAlias = Mapping[ir.Var, Index]

# Choices that depend on a symbolic extent are made as if it had this value.
TYPICAL_EXTENT = 128


def as_index(value: Index) -> Index:
    if isinstance(value, int):
        return value
    if isinstance(value, tirx.IntImm):
        return int(value)
    return value if value.ty.dtype.lanes > 1 else value.astype("int64")


def as_expr(value: Index) -> ir.Expr:
    return tirx.IntImm("int64", value) if isinstance(value, int) else value


def is_static(value: Index, equal_to: int | None = None) -> bool:
    return isinstance(value, int) and equal_to in (None, value)


def same(a: Index, b: Index) -> bool:
    """Whether two indices are provably equal."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return bool(sym.Analyzer().can_prove_equal(as_expr(a), as_expr(b)))


def same_shape(first: Sequence[Index], second: Sequence[Index]) -> bool:
    return len(first) == len(second) and all(map(same, first, second))


def product(values: Iterable[Index]) -> Index:
    return as_index(math.prod(values))


def least(a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return tirx.Min(as_expr(a), as_expr(b))


def greatest(a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return tirx.Max(as_expr(a), as_expr(b))


def quotient(a: Index, b: Index) -> Index:
    """`a // b` for a >= 0. An empty extent divides as 1, so hoisted code cannot trap on it."""
    b = greatest(b, 1)
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    return as_index(tirx.truncdiv(as_expr(a), as_expr(b)))


def ceil_div(a: Index, b: Index) -> Index:
    return quotient(a + (b - 1), b)


def estimate(value: Index) -> int:
    """A number to plan with, for an extent that may be symbolic."""
    if isinstance(value, int):
        return value
    typical = substitute(value, dict.fromkeys(variables(value), TYPICAL_EXTENT))
    folded = sym.Analyzer().simplify(typical)
    return max(int(folded), 1) if isinstance(folded, tirx.IntImm) else TYPICAL_EXTENT


def row_major(shape: Sequence[Index]) -> list[Index]:
    """The strides of a compact array."""
    return [product(shape[dim + 1 :]) for dim in range(len(shape))]


def dot(indices: Iterable[Index], strides: Iterable[Index]) -> Index:
    pairs = zip(indices, strides, strict=True)
    return as_index(sum(i * s for i, s in pairs if not (is_static(i, 0) or is_static(s, 0))))


def variables(expr: Index) -> list[ir.Var]:
    """The scalar variables in an expression, in order of first use."""
    found: dict[ir.Var, None] = {}

    def note(var: ir.Var) -> Any:
        if ir.is_prim_expr(var):
            found[var] = None
        return tvm_ffi.WalkResult.SKIP

    if not isinstance(expr, int):
        tvm_ffi.structural_walk(expr, (ir.Var, note), order="pre")
    return list(found)


def substitute(expr: ir.Expr, env: Env) -> ir.Expr:
    """Replace variables, keeping each one's integer type."""

    def replace(var: ir.Var) -> ir.Expr:
        return as_expr(env[var]).astype(var.ty.dtype) if var in env else var

    return tvm_ffi.structural_map(expr, (ir.Var, replace))
