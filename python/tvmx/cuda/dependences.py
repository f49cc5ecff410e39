"""Finds the loops of plain TIR whose iterations may run at once."""

from collections import defaultdict
from collections.abc import Collection

from tvm import ir, tirx

from tvmx.kernel.index import variables
from tvmx.kernel.walk import nodes


def perfect_nest(stmt: tirx.Stmt) -> tuple[list[tirx.For], tirx.Stmt]:
    """The outer loops that are directly inside each other, and their body."""
    loops = []
    while isinstance(stmt, tirx.For):
        loops.append(stmt)
        stmt = stmt.body
    return loops, stmt


def independent_loops(nest: tirx.Stmt, aliased: Collection[ir.Var]) -> list[tirx.For]:
    """The loops of a perfect nest that can be moved outermost and given to threads.

    Those are the outer ones that are declared parallel, and each one whose variable picks a slice
    of its own in every buffer that the nest writes.
    """
    loops, _ = perfect_nest(nest)
    private = {allocation.buffer for allocation in nodes(nest, tirx.AllocBuffer)}
    indices = defaultdict(list)
    for store in (stores := nodes(nest, tirx.BufferStore)):
        indices[store.buffer].append(store.indices)
    for load in nodes(nest, ir.TensorLoad):
        indices[load.source].append(load.indices)
    written = {store.buffer for store in stores} - private
    is_opaque = bool(written & set(aliased)) or _has_hidden_effects(nest)

    def picks_a_slice(var: ir.Var, buffer: ir.Var) -> bool:
        dims = zip(*indices[buffer], strict=True)
        return any(all(_uncast(index).same_as(var) for index in dim) for dim in dims)

    chosen: list[tirx.For] = []
    for depth, loop in enumerate(loops):
        bounds, outer = [loop.min, loop.extent], {other.loop_var for other in loops[:depth]}
        moves = any(var in outer for bound in bounds for var in variables(bound))
        if moves or loop.step is not None or nodes(bounds, ir.TensorLoad):
            continue
        is_declared = loop.kind == tirx.ForKind.PARALLEL and len(chosen) == depth
        is_proved = not is_opaque and all(picks_a_slice(loop.loop_var, x) for x in written)
        if is_declared or is_proved:
            chosen.append(loop)
    return chosen


def aliased_buffers(body: tirx.Stmt) -> set[ir.Var]:
    """The buffers that are views, or have some."""
    views = nodes(body, tirx.DeclBuffer)
    return {var for var in nodes(views, ir.Var) if isinstance(var.ty, tirx.BufferType)}


def _has_hidden_effects(stmt: tirx.Stmt) -> bool:
    def is_plain(call: ir.Call) -> bool:
        effect = call.op.get_attr("TCallEffectKind") if isinstance(call.op, ir.Op) else None
        is_pure = effect is not None and int(effect) <= tirx.CallEffectKind.Pure.value
        return is_pure and ir.is_prim_expr(call)  # an address lets anything be touched

    jumps = nodes(stmt, tirx.Break, tirx.Return)
    return bool(jumps) or not all(map(is_plain, nodes(stmt, ir.Call)))


def _uncast(index: ir.Expr) -> ir.Expr:
    is_wider = isinstance(index, tirx.Cast) and index.ty.dtype.bits >= 32
    return _uncast(index.value) if is_wider and "int" in str(index.ty.dtype) else index
