"""Simplifies index expressions with TVM, and checks its answer, which is at times wrong."""

import contextlib
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from tvm import ir, sym, tirx
from tvm.error import InternalError

from tvmx.kernel.index import Index, as_expr, as_index, variables
from tvmx.kernel.stages import operands, subexpressions

SAMPLES = 256
_DIVISIONS = (tirx.FloorDiv, tirx.FloorMod)
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
}


def simplify_index(index: Index, extents: Mapping[ir.Var, Index]) -> Index:
    """Simplify an index whose axes each run from 0 to their extent."""
    if isinstance(index, int | ir.Var):
        return index
    ranges = {axis: ir.Range(as_expr(0), as_expr(extent)) for axis, extent in extents.items()}
    analyzer = sym.Analyzer()
    for axis, span in ranges.items():
        analyzer.bind(axis, span)
    plain = analyzer.simplify(index)
    if not any(isinstance(node, _DIVISIONS) for node in subexpressions(index)):
        return as_index(plain)
    candidates = [plain]
    # Only this one puts a reshape's quotients and remainders back together. It may divide by zero.
    with contextlib.suppress(InternalError):
        candidates[:0] = sym.iter_map_simplify([plain], ranges, analyzer=analyzer)
    for candidate in candidates:
        if _agree(index, candidate, extents):
            return as_index(candidate)
    return as_index(index)


def divides_a_difference(expr: ir.Expr) -> bool:
    """TVM may join such a quotient and its remainder wrongly, so it must not see the dividend."""
    return isinstance(expr, _DIVISIONS) and any(
        isinstance(node, tirx.Sub) or (isinstance(node, tirx.IntImm) and node.value < 0)
        for node in subexpressions(expr.a)
    )


def _agree(first: ir.Expr, second: ir.Expr, extents: Mapping[ir.Var, Index]) -> bool:
    """Whether two indices are equal at many points. False too if they cannot be evaluated."""
    exprs = [first, second, *map(as_expr, extents.values())]
    nodes = (node for expr in exprs for node in subexpressions(expr))
    if not all(isinstance(node, (ir.Var, tirx.IntImm, *_ARITHMETIC)) for node in nodes):
        return False
    random = np.random.default_rng(0)
    point = {var: random.integers(1, 40, SAMPLES) for expr in exprs for var in variables(expr)}
    with np.errstate(divide="ignore"):
        sizes = [_evaluate(extent, point) for extent in exprs[2:]]
        inside = np.ones(SAMPLES, bool)
        for axis, size in zip(extents, sizes, strict=True):
            point[axis] = random.integers(0, np.maximum(size, 1), SAMPLES)
            point[axis][:2] = 0, np.broadcast_to(size, SAMPLES)[1] - 1
            inside &= size > 0
        return bool(np.all((_evaluate(first, point) == _evaluate(second, point)) | ~inside))


def _evaluate(expr: ir.Expr, point: Mapping[ir.Var, np.ndarray]) -> Any:
    if isinstance(expr, ir.Var):
        return point[expr]
    if isinstance(expr, tirx.IntImm):
        return np.int64(int(expr))
    return _ARITHMETIC[type(expr)](*(_evaluate(operand, point) for operand in operands(expr)))
