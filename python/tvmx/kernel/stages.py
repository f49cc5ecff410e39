"""Reads a PrimFunc as a list of stages: whole tensors, each defined by one expression."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tvm_ffi
from tvm import ir, s_tir, tirx

from tvmx.kernel.index import Index, as_index, is_static, same, variables

BINARY = (
    *(tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod),
    *(tirx.Min, tirx.Max, tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE),
    *(tirx.And, tirx.Or, tirx.BitwiseAnd, tirx.BitwiseOr, tirx.BitwiseXor),
    *(tirx.LShift, tirx.RShift),
)
ORDERINGS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE)
# Reductions by these may be regrouped.
COMBINERS = (tirx.Add, tirx.Mul, tirx.Max, tirx.Min, tirx.And, tirx.Or)
# Expressions are walked by recursion.
MAX_DEPTH = 100


class NotStagedError(Exception):
    """The kernel has no stage form. The message says why."""


@dataclass(frozen=True, eq=False)
class Tensor:
    buffer: ir.Var
    shape: tuple[Index, ...]
    dtype: str
    param: int | None  # its position in the signature; None for an intermediate


@dataclass(frozen=True, eq=False)
class Stage:
    """`tensor[axes] = value`, or with a combiner, `init` combined with `value` over `reduced`."""

    tensor: Tensor
    axes: tuple[ir.Var | None, ...]  # None where the dimension has extent 1 and no variable
    value: ir.Expr
    reduced: dict[ir.Var, Index]
    combiner: type | None
    init: ir.Expr | None


@dataclass(frozen=True)
class StagedKernel:
    tensors: dict[ir.Var, Tensor]  # by buffer
    stages: list[Stage]  # producers first


def read_stages(func: tirx.PrimFunc) -> StagedKernel:
    """Return the stage form of a kernel, or raise NotStagedError."""
    _require(isinstance(func.body, s_tir.SBlockRealize), "it has no root block")
    root = func.body.block
    # A kernel of rank 0 may be its only block.
    body = func.body if root.iter_vars or isinstance(root.body, tirx.BufferStore) else root.body
    _require(not root.match_buffers, "it takes views of buffers")
    tensors = {
        param: _read_tensor(param, position)
        for position, param in enumerate(func.params)
        if isinstance(param.ty, tirx.BufferType)
    }
    tensors |= {buffer: _read_tensor(buffer, None) for buffer in root.alloc_buffers}
    stages = [_read_stage(block, loops, tensors) for block, loops in _blocks(body, {})]
    _check_single_assignment(stages, tensors)
    return StagedKernel(tensors, stages)


def operands(expr: ir.Expr) -> list[ir.Expr]:
    """The direct subexpressions of a scalar expression."""
    if isinstance(expr, BINARY):
        return [expr.a, expr.b]
    if isinstance(expr, ir.Var | tirx.IntImm | tirx.FloatImm):
        return []
    if isinstance(expr, ir.TensorLoad):
        return list(expr.indices)
    if isinstance(expr, ir.Call):
        return list(expr.args)
    if isinstance(expr, tirx.Select):
        return [expr.condition, expr.true_value, expr.false_value]
    if isinstance(expr, tirx.Cast):
        return [expr.value]
    if isinstance(expr, tirx.Not | tirx.BitwiseNot):
        return [expr.a]
    if isinstance(expr, tirx.Let):
        return [expr.value, expr.body]
    raise NotStagedError(f"it holds a {type(expr).__name__}")


def with_operands(expr: ir.Expr, args: list[ir.Expr], dtype: str) -> ir.Expr:
    """The same operation on other operands, with a result of type `dtype`."""
    if isinstance(expr, ir.Call):
        return tirx.call_intrin(dtype, expr.op, *args)
    if isinstance(expr, tirx.Cast):
        return tirx.Cast(dtype, *args)
    return type(expr)(*args)


def subexpressions(expr: ir.Expr) -> Iterator[ir.Expr]:
    pending = [(expr, 0)]
    while pending:
        node, depth = pending.pop()
        _require(depth < MAX_DEPTH, f"an expression is over {MAX_DEPTH} deep")
        yield node
        pending += [(operand, depth + 1) for operand in operands(node)]


def conjuncts(condition: ir.Expr) -> Iterator[ir.Expr]:
    if isinstance(condition, tirx.And):
        yield from conjuncts(condition.a)
        yield from conjuncts(condition.b)
    else:
        yield condition


def dtype_of(expr: ir.Expr) -> str:
    return str(expr.ty.dtype)


def is_call(expr: Any, name: str) -> bool:
    return isinstance(expr, ir.Call) and isinstance(expr.op, ir.Op) and expr.op.name == name


def _require(condition: Any, reason: str) -> None:
    if not condition:
        raise NotStagedError(reason)


def _read_tensor(buffer: ir.Var, param: int | None) -> Tensor:
    kind = buffer.ty
    compact = not kind.strides and is_static(as_index(kind.elem_offset), 0)
    _require(compact and kind.dtype.dtype.lanes == 1, "a buffer is strided or holds vectors")
    return Tensor(buffer, tuple(map(as_index, kind.shape)), str(kind.dtype.dtype), param)


def _blocks(
    stmt: tirx.Stmt, loops: dict[ir.Var, Index]
) -> Iterator[tuple[s_tir.SBlockRealize, dict[ir.Var, Index]]]:
    if isinstance(stmt, s_tir.SBlockRealize):
        yield stmt, loops
    elif isinstance(stmt, tirx.SeqStmt) and not loops:
        for child in stmt.seq:
            yield from _blocks(child, loops)
    elif isinstance(stmt, tirx.For):
        plain = stmt.kind == tirx.ForKind.SERIAL and stmt.step is None
        rectangular = not any(var in loops for var in variables(stmt.extent))
        _require(plain and rectangular and is_static(as_index(stmt.min), 0), "a loop is irregular")
        yield from _blocks(stmt.body, loops | {stmt.loop_var: as_index(stmt.extent)})
    else:
        raise NotStagedError("it is not a list of loop nests with one block each")


def _read_stage(
    realize: s_tir.SBlockRealize, loops: dict[ir.Var, Index], tensors: dict[ir.Var, Tensor]
) -> Stage:
    block, store = realize.block, realize.block.body
    _require(isinstance(store, tirx.BufferStore), "a block is more than one store")
    _require(store.buffer in tensors, "a block has buffers of its own")
    unconditional = isinstance(realize.predicate, tirx.IntImm) and int(realize.predicate)
    _require(unconditional, "a block has a predicate")
    tensor = tensors[store.buffer]

    spatial, reduced = _read_axes(realize, loops)
    axes = []
    for index, extent in zip(store.indices, tensor.shape, strict=True):
        is_axis = isinstance(index, ir.Var) and index in spatial
        covers = same(spatial.pop(index), extent) if is_axis else is_static(extent, 1)
        _require(covers and (is_axis or is_static(as_index(index), 0)), "a store is scattered")
        axes.append(index if is_axis else None)
    _require(all(is_static(extent, 1) for extent in spatial.values()), "a store is repeated")
    _check_value(store.value, loops, spatial, tensors)

    if block.init is None:
        _require(not reduced, "a reduction has no initial value")
        return Stage(tensor, tuple(axes), store.value, {}, None, None)
    init, update = block.init, store.value
    starts = isinstance(init, tirx.BufferStore) and init.buffer.same_as(store.buffer)
    _require(starts and tvm_ffi.structural_equal(init.indices, store.indices), "an init is opaque")
    _check_value(init.value, loops | reduced, spatial, tensors)
    _require(isinstance(update, COMBINERS), "a reduction has an unknown combiner")
    running = tirx.BufferLoad(store.buffer, store.indices)
    terms = [side for side in (update.a, update.b) if not tvm_ffi.structural_equal(side, running)]
    _require(len(terms) == 1, "a reduction has an unknown combiner")
    return Stage(tensor, tuple(axes), terms[0], reduced, type(update), init.value)


def _read_axes(
    realize: s_tir.SBlockRealize, loops: dict[ir.Var, Index]
) -> tuple[dict[ir.Var, Index], dict[ir.Var, Index]]:
    """Return a block's spatial and reduction variables, if each one is simply a loop."""
    unbound = dict(loops)
    axes: dict[int, dict[ir.Var, Index]] = {tirx.IterVar.DataPar: {}, tirx.IterVar.CommReduce: {}}
    for axis, binding in zip(realize.block.iter_vars, realize.iter_values, strict=True):
        _require(axis.iter_type in axes, "a block has an ordered axis")
        is_loop = isinstance(binding, ir.Var) and binding in unbound
        _require(is_loop or is_static(as_index(binding), 0), "a block's axes are not its loops")
        axes[axis.iter_type][axis.var] = unbound.pop(binding) if is_loop else 1
    _require(all(is_static(extent, 1) for extent in unbound.values()), "a block is repeated")
    return axes[tirx.IterVar.DataPar], axes[tirx.IterVar.CommReduce]


def _check_value(
    value: ir.Expr,
    loops: dict[ir.Var, Index],
    unstored: dict[ir.Var, Index],
    tensors: dict[ir.Var, Tensor],
) -> None:
    for node in subexpressions(value):
        _require(ir.is_prim_expr(node) and node.ty.dtype.lanes == 1, "a value is not a scalar")
        if isinstance(node, ir.Var):
            _require(node not in loops and node not in unstored, "a value reads a loop variable")
        elif isinstance(node, ir.TensorLoad):
            _require(node.source in tensors, "a block has buffers of its own")
        elif isinstance(node, ir.Call):
            effect = node.op.get_attr("TCallEffectKind") if isinstance(node.op, ir.Op) else None
            pure = effect is not None and int(effect) <= tirx.CallEffectKind.Pure.value
            _require(pure and node.attrs is None, "a value has side effects")


def _check_single_assignment(stages: list[Stage], tensors: dict[ir.Var, Tensor]) -> None:
    unwritten = {stage.tensor for stage in stages}
    _require(len(unwritten) == len(stages), "a buffer is written twice")
    readable = {t for t in tensors.values() if t.param is not None} - unwritten
    for stage in stages:
        for value in (stage.value, stage.init):
            for node in subexpressions(value) if value is not None else ():
                if isinstance(node, ir.TensorLoad) and tensors[node.source] not in readable:
                    _require(
                        len(stages) == 1 and _updates_in_place(stage, node), "it works in place"
                    )
        readable.add(stage.tensor)


def _updates_in_place(stage: Stage, load: ir.TensorLoad) -> bool:
    """Whether a load reads the very element that its stage is about to write."""
    return (
        stage.combiner is None
        and load.source.same_as(stage.tensor.buffer)
        and all(
            axis is None or axis.same_as(index)
            for axis, index in zip(stage.axes, load.indices, strict=True)
        )
    )
