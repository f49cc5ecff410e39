"""The pass that replaces Relax ops with kernels."""

import threading
from collections.abc import Iterator
from typing import Any

import tvm_ffi
from tvm import IRModule, relax
from tvm.ir import Call, Expr, Op
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.relax import BlockBuilder

from tvmx.errors import OpError, blaming_op, calls_in
from tvmx.legalize.creation import empty_result
from tvmx.legalize.scalars import DTYPES
from tvmx.legalize.stages import is_empty, product, static
from tvmx.legalize.table import (
    LOWERINGS,
    element_dtypes,
    flat_operands,
    has_lowering,
    is_constant,
    is_tensor,
    known_shape,
    knows_result_shape,
    result_types,
    stock_lowering,
    with_literal_tuples,
)

_NEEDS_PARTITIONING = "it belongs to DistIR, which TVM's distributed passes must lower first"
REFUSED = {
    "relax.dist.annotate_sharding": _NEEDS_PARTITIONING,
    "relax.dist.call_tir_local_view": _NEEDS_PARTITIONING,
    "relax.dist.redistribute": _NEEDS_PARTITIONING,
}

_WITH_GRADIENT = Op.get("relax.call_tir_with_grad")

# TOPI keeps the tag of the op that it is building in a global.
_TOPI_LOCK = threading.RLock()


def LegalizeOps() -> Pass:
    """Replace every op with kernels, by tvmx's table where it has an entry and else by TVM's.

    Unlike TVM's pass of this name, it raises an error for an op that it cannot lower.
    """

    def run(mod: IRModule, _: PassContext) -> IRModule:
        used = {call.op for call in _op_calls(mod)}
        if _WITH_GRADIENT in used:
            mod = tvm_ffi.structural_map(mod, (Call, _without_gradient))
        with _TOPI_LOCK:
            names = {*LOWERINGS, *(op.name for op in used if has_lowering(op))}
            mod = relax.transform.LegalizeOps(dict.fromkeys(names, _Lowerer()))(mod)
        for call in _op_calls(mod):
            if reason := _why_not_lowered(call):
                raise OpError(call, reason)
        return mod

    return module_pass(run, opt_level=0, name="tvmx.LegalizeOps")


def _without_gradient(call: Call) -> Call:
    """TVM's pass offers no call to the table whose first argument is a function."""
    if call.op != _WITH_GRADIENT:
        return call
    plain = relax.call_tir(call.args[0], call.args[1], call.ty_args[0])
    return relax.BlockBuilder().normalize(plain)


def _op_calls(mod: IRModule) -> Iterator[Call]:
    foreign = {name.name_hint for name, f in mod.functions_items() if "Codegen" in (f.attrs or ())}
    return (call for name, call in calls_in(mod) if isinstance(call.op, Op) and name not in foreign)


def _why_not_lowered(call: Call) -> str | None:
    name = call.op.name
    # The VM reshapes a tensor of any shape.
    if name == "relax.reshape" or not has_lowering(call.op):
        return REFUSED.get(name)
    if any(known_shape(operand) is None for operand in flat_operands(call)):
        return "the rank of an operand is unknown; state it with R.match_cast"
    if not knows_result_shape(call):
        return "the shape of its result is unknown"
    return "TVM has no lowering for these types and attributes"


class _Lowerer:
    """Lowers calls, and builds the kernel only once for calls that are alike."""

    def __init__(self) -> None:
        # For each kind of call: the result, and which operand each of its arguments is.
        self._seen: dict[tvm_ffi.StructuralKey, tuple[Call, list[int | None]]] = {}

    def __call__(self, builder: BlockBuilder, call: Call) -> Expr:
        with blaming_op(call):
            return self._lower_or_reuse(builder, with_literal_tuples(builder, call))

    def _lower_or_reuse(self, builder: BlockBuilder, call: Call) -> Expr:
        operands = flat_operands(call)
        key = _kind_of_call(call, operands)
        if key in self._seen:
            earlier, places = self._seen[key]
            args = [
                arg if place is None else operands[place]
                for arg, place in zip(earlier.args[1].fields, places, strict=True)
            ]
            return Call(earlier.op, [earlier.args[0], relax.Tuple(args)], None, earlier.ty_args)
        result = _lower(builder, call)
        if isinstance(result, Call) and result.op == Op.get("relax.call_tir"):
            args = list(result.args[1].fields)
            places = [_place(arg, operands) if is_tensor(arg) else None for arg in args]
            is_whole = all(
                p is not None or not is_tensor(a) for a, p in zip(args, places, strict=True)
            )
            if is_whole and knows_result_shape(call):
                self._seen[key] = result, places
        return result


def _place(value: Expr, operands: list[Expr]) -> int | None:
    return next((n for n, operand in enumerate(operands) if operand.same_as(value)), None)


def _kind_of_call(call: Call, operands: list[Expr]) -> tvm_ffi.StructuralKey:
    """Return all that a lowering may depend on."""

    def facts(operand: Expr) -> Any:
        if not is_tensor(operand):
            return operand
        if is_constant(operand) and static(product(operand.ty.shape)) == 1:
            # As bytes, so that 0.0 differs from -0.0 and NaN equals itself.
            return [operand.ty, operand.value.numpy().tobytes().hex(), _place(operand, operands)]
        return [operand.ty, _place(operand, operands)]

    return tvm_ffi.StructuralKey(
        [call.op, call.attrs, call.ty, len(call.args), *map(facts, operands)]
    )


def _lower(builder: BlockBuilder, call: Call) -> Expr:
    lowering = LOWERINGS.get(call.op.name)
    dtypes = element_dtypes(call)
    if lowering is None:
        return stock_lowering(builder, call)
    if "None" in dtypes:
        raise TypeError("the dtype of a tensor is unknown; state it with R.match_cast")
    if foreign := dtypes - DTYPES:
        if call.op.get_attr("FLegalize") is None:
            raise TypeError(f"there is no lowering for {', '.join(sorted(foreign))}")
        return stock_lowering(builder, call)
    if knows_result_shape(call) and all(is_empty(ty.shape) for ty in result_types(call)):
        return empty_result(builder, call)
    return lowering(builder, call)
