"""Cuts a map where its guards change, so that each piece of a pad or a concat needs no mask."""

import functools
import itertools
from collections.abc import Iterator, Mapping

import tvm_ffi
from tvm import ir, sym, tirx

from tvmx.kernel.index import Index, as_expr, as_index, estimate, is_static, same, variables
from tvmx.kernel.nest import Access, Nest, parts
from tvmx.kernel.stages import ORDERINGS, conjuncts, dtype_of, is_call, subexpressions
from tvmx.legalize.stages import may_be_negative

# What follows a guard is compiled once for each piece.
MAX_REPEATED_VALUES = 200


def pieces_along(nest: Nest, axis: ir.Var) -> list[Nest]:
    """Nests that fill the output together, or none if no guard changes at a known place."""
    extent = nest.extents[axis]
    changes = {term: change for term in _conditions(nest) if (change := _change(nest, term, axis))}
    cuts: list[Index] = [0, extent]
    for place, _ in changes.values():
        is_inside = _is_at_most(0, place) and _is_at_most(place, extent)
        if is_inside and not any(same(place, cut) for cut in cuts):
            cuts.insert(-1, place)
    spans = list(itertools.pairwise(sorted(cuts, key=estimate)))
    if len(spans) < 2 or not all(itertools.starmap(_is_at_most, spans)):
        return []
    pieces = []
    for first, end in spans:
        facts = {
            term: holds_after == is_after
            for term, (place, holds_after) in changes.items()
            if (is_after := _is_at_most(place, first)) or _is_at_most(end, place)
        }
        decided = nest.rewritten(functools.partial(_decided, facts=facts), nest.extents)
        piece = decided.part(axis, first, nest.simplify(end - first))
        # A clamp within a clamp shows only now.
        pieces += (axis in piece.extents and pieces_along(piece, axis)) or [piece]
    repeated = sum(len(piece.values) for piece in pieces) - len(nest.values) - len(pieces)
    return pieces if repeated <= MAX_REPEATED_VALUES else []


def _conditions(nest: Nest) -> Iterator[ir.Expr]:
    """The guards, and what decides the clamps and wraps of indices, which a piece simplifies."""
    for value in nest.values.values():
        roots = (part for part in parts(value) if not is_static(part))
        for node in (node for root in roots for node in subexpressions(root)):
            if is_call(node, "prim.if_then_else"):
                yield from conjuncts(node.args[0])
            elif isinstance(value, Access) and isinstance(node, tirx.Min | tirx.Max):
                yield node.a < node.b
            elif isinstance(value, Access) and _is_wrap(node):
                yield from (node.a < node.b * turns for turns in range(3))


def _is_wrap(node: ir.Expr) -> bool:
    """A remainder of a bare axis is a reshape's or a tile's, which vectors follow as it is."""
    return isinstance(node, tirx.FloorMod) and isinstance(node.a, tirx.Add | tirx.Sub)


def _change(nest: Nest, term: ir.Expr, axis: ir.Var) -> tuple[Index, bool] | None:
    """Where along an axis a condition changes, and whether it holds from there on."""
    if not (isinstance(term, ORDERINGS) and dtype_of(term.a) == "int64"):
        return None
    moving = [var for var in variables(term) if var in nest.extents or var in nest.values]
    if len(moving) != 1 or not moving[0].same_as(axis):
        return None
    gap = term.a - term.b if isinstance(term, tirx.GT | tirx.GE) else term.b - term.a
    line = sym.detect_linear_equation(gap - int(isinstance(term, tirx.GT | tirx.LT)), [axis])
    slope, base = map(as_index, line or (0, 0))  # it holds where slope * axis + base >= 0
    if is_static(slope, 1):
        return nest.simplify(0 - base), True
    return (nest.simplify(base + 1), False) if is_static(slope, -1) else None


def _is_at_most(low: Index, high: Index) -> bool:
    return not may_be_negative(as_expr(high - low))


def _decided(expr: ir.Expr, facts: Mapping[ir.Expr, bool]) -> ir.Expr:
    def choose(call: ir.Call) -> ir.Expr:
        if not is_call(call, "prim.if_then_else"):
            return call
        condition, if_true, if_false = call.args
        terms = list(conjuncts(condition))
        if not all(facts.get(term, True) for term in terms):
            return if_false
        undecided = [term for term in terms if term not in facts]
        return tirx.if_then_else(tirx.all(*undecided), if_true, if_false) if undecided else if_true

    return tvm_ffi.structural_map(expr, (ir.Call, choose))
