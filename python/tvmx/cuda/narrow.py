"""Does index arithmetic in 32 bits wherever it provably fits: a GPU has no 64-bit integer unit."""

import tvm_ffi
from tvm import ir, sym, tirx

from tvmx.kernel.stages import dtype_of

_ARITHMETIC = (
    *(tirx.Add, tirx.Sub, tirx.Mul, tirx.Min, tirx.Max),
    *(tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod),
)
_COMPARISONS = (tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE)
_TRUNCATING = {tirx.FloorDiv: tirx.Div, tirx.FloorMod: tirx.Mod}
_LIMIT = 2**31


def fits_int32(bound: sym.ConstIntBound) -> bool:
    return bool(bound.min_value > -_LIMIT and bound.max_value < _LIMIT)


def narrowed(stmt: tirx.Stmt, analyzer: sym.Analyzer) -> tirx.Stmt:
    """Push casts to int64 outwards, as far as the ranges that the analyzer knows allow."""

    def operation(node: ir.Expr) -> ir.Expr:
        first, second = _narrow_form(node.a), _narrow_form(node.b)
        if first is None or second is None:
            return node
        kind = type(node)
        if kind in _COMPARISONS:
            return kind(first, second)
        if not fits_int32(analyzer.const_int_bound(node)):
            return node
        if kind in _TRUNCATING and all(
            analyzer.const_int_bound(side).min_value >= 0 for side in (first, second)
        ):
            kind = _TRUNCATING[kind]
        return tirx.Cast("int64", kind(first, second))

    def cast(node: tirx.Cast) -> ir.Expr:
        inner = _narrow_form(node.value)
        return node if inner is None or dtype_of(node) != "int32" else inner

    def ramp(node: tirx.Ramp) -> ir.Expr:
        base, stride = _narrow_form(node.base), _narrow_form(node.stride)
        return node if base is None or stride is None else tirx.Ramp(base, stride, node.lanes)

    def access(node: ir.TensorLoad | tirx.BufferStore) -> ir.Expr | tirx.Stmt:
        indices = [_narrow_form(index) for index in node.indices]
        if any(index is None for index in indices):
            return node
        if isinstance(node, ir.TensorLoad):
            return tirx.BufferLoad(node.source, indices)
        return tirx.BufferStore(node.buffer, node.value, indices)

    callbacks = [
        ((*_ARITHMETIC, *_COMPARISONS), operation),
        (tirx.Cast, cast),
        (tirx.Ramp, ramp),
        ((ir.TensorLoad, tirx.BufferStore), access),
    ]
    return tvm_ffi.structural_map(stmt, callbacks)


def _narrow_form(expr: ir.Expr) -> ir.Expr | None:
    """The int32 expression that an int64 one merely widens."""
    if isinstance(expr, tirx.Cast):
        return expr.value if (dtype_of(expr.value), dtype_of(expr)) == ("int32", "int64") else None
    if isinstance(expr, tirx.IntImm) and dtype_of(expr) == "int64" and abs(expr.value) < _LIMIT:
        return tirx.IntImm("int32", expr.value)
    return None
