"""Makes one matmul of those that project the same tensor into heads, as for attention.

Each result becomes a slice, which the kernel that moves its heads reads in place.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import ir, relax
from tvm.ir.transform import Pass, Sequential

from tvmx.kernel.walk import nodes
from tvmx.transform.native import FormDataflow
from tvmx.transform.rewriter import (
    ApplyPlannedRules,
    Graph,
    Rule,
    as_constant,
    is_constant,
    is_plain,
    op_name,
    tensor_dtype,
)

# What may follow a matmul, in this order, and the operand that changes no value.
_EPILOGUE = {"add": -0.0, "multiply": 1.0}

Users = Mapping[ir.Var, Sequence[relax.Binding]]


@dataclass(frozen=True)
class _Projection:
    result: ir.Call
    weights: ir.Expr
    epilogue: dict[str, ir.Expr]  # each step's constant

    @property
    def width(self) -> int:
        return int(self.weights.ty.shape[1])

    def operand(self, step: str) -> np.ndarray:
        given = self.epilogue[step].value.numpy().ravel() if step in self.epilogue else None
        return np.full(
            self.width, _EPILOGUE[step] if given is None else given, tensor_dtype(self.result)
        )


def MergeProjections(dtypes: Collection[str]) -> Pass:
    merge = ApplyPlannedRules(functools.partial(_plan, dtypes), "tvmx.SliceOneProjection")
    return Sequential([merge, FormDataflow()], name="tvmx.MergeProjections")


def _plan(dtypes: Collection[str], block: relax.DataflowBlock) -> list[Rule]:
    users, siblings = defaultdict(list), defaultdict(list)
    for binding in block.bindings:
        for var in nodes(binding.value, ir.Var):
            users[var].append(binding)
    for binding in block.bindings:
        if _is_by_weights(binding, dtypes) and (projection := _projection(binding, users)):
            siblings[binding.value.args[0]].append(projection)
    slices: dict[ir.Expr, tuple[ir.Expr, int, int]] = {}
    for x, group in siblings.items():
        ends = itertools.accumulate(projection.width for projection in group)
        if len(group) > 1:
            slices |= {
                p.result: (x, end - p.width, end) for p, end in zip(group, ends, strict=True)
            }
    merged: dict[ir.Expr, ir.Expr] = {}

    def as_slice(graph: Graph, call: ir.Expr) -> ir.Expr | None:
        if call not in slices:
            return None
        x, begin, end = slices[call]
        if x not in merged:
            merged[x] = _emit_merged(graph, x, siblings[x])
        return graph.emit(relax.op.strided_slice(merged[x], [call.ty.ndim - 1], [begin], [end]))

    return [as_slice]


def _is_by_weights(binding: relax.Binding, dtypes: Collection[str]) -> bool:
    call = binding.value
    if (
        isinstance(binding, relax.MatchCast)
        or op_name(call) != "relax.matmul"
        or not is_plain(call)
    ):
        return False
    weights, found = call.args[1], {tensor_dtype(tensor) for tensor in (call, *call.args)}
    return (
        is_constant(weights) and weights.ty.ndim == 2 and len(found) == 1 and found <= set(dtypes)
    )


def _projection(matmul: relax.Binding, users: Users) -> _Projection | None:
    """Follow a matmul through its epilogue. The result must go to a reshape and nowhere else."""

    def only_user(binding: relax.Binding, op: str) -> relax.Binding | None:
        found = users[binding.var] if isinstance(binding.var, relax.DataflowVar) else []
        is_only = len(found) == 1 and isinstance(found[0], relax.VarBinding)
        return found[0] if is_only and op_name(found[0].value) == f"relax.{op}" else None

    last, epilogue = matmul, {}
    for step in _EPILOGUE:
        if user := only_user(last, step):
            constant = next((x for x in user.value.args if _is_row(x, last.var)), None)
            if constant is not None:
                last, epilogue[step] = user, constant
    is_split = only_user(last, "reshape") is not None
    return _Projection(last.value, matmul.value.args[1], epilogue) if is_split else None


def _is_row(operand: ir.Expr, result: ir.Expr) -> bool:
    """Whether it is a constant that varies at most along a result's last axis."""
    if not is_constant(operand) or operand.ty.ndim > result.ty.ndim:
        return False
    *others, width = [1, *map(int, operand.ty.shape.values)]
    return set(others) <= {1} and width in (1, int(result.ty.shape.values[-1]))


def _emit_merged(graph: Graph, x: ir.Expr, group: Sequence[_Projection]) -> ir.Expr:
    weights = np.concatenate([projection.weights.value.numpy() for projection in group], 1)
    result = graph.emit(relax.op.matmul(x, as_constant(weights), out_dtype=str(weights.dtype)))
    for step in _EPILOGUE:
        if any(step in projection.epilogue for projection in group):
            row = np.concatenate([projection.operand(step) for projection in group])
            result = graph.emit(getattr(relax.op, step)(result, as_constant(row)))
    return result
