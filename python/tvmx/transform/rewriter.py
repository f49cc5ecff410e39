"""Applies local rules to each dataflow block, in one pass from inputs to outputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import IRModule, ir, relax
from tvm.ir.transform import Pass, PassContext, module_pass

from tvmx.kernel.index import Index, as_expr, as_index, is_static

# Returns a value to use in place of the given one, or None. Operands are already rewritten.
Rule = Callable[["Graph", ir.Expr], ir.Expr | None]

_LEFT_ALONE = ("Primitive", "Composite", "Codegen", "SkipOptimization")
IN_PLACE = ("relax.call_tir_inplace", "relax.call_inplace_packed")


class Graph:
    """The block that is being rebuilt, as rules see it."""

    def __init__(self, mod: IRModule, rules: Sequence[Rule]) -> None:
        self.mod = mod
        self._rules = rules
        self._builder = relax.BlockBuilder(mod)
        self._bindings: list[relax.Binding] = []
        self._values: dict[ir.Var, ir.Expr] = {}
        self._positions: dict[ir.Var, int] = {}

    def emit(self, value: ir.Expr) -> ir.Expr:
        """Rewrite a value whose operands are names or constants, and return a name for it."""
        value = self._rewrite(self._builder.normalize(value))
        if isinstance(value, ir.Var) or is_constant(value):
            return value
        var = relax.DataflowVar("lv", value.ty)
        self._bind(var, value)
        return var

    def definition(self, expr: ir.Expr) -> ir.Expr:
        """What a name stands for, if this block defines it."""
        return self._values.get(expr, expr)

    def producer(self, expr: ir.Expr, op: str) -> ir.Call | None:
        """The call that computes a name, if it is one of `op` that rules may look at."""
        value = self.definition(expr)
        return value if op_name(value) == op and is_plain(value) else None

    def newest(self, names: Sequence[ir.Expr]) -> ir.Expr:
        """The one that is computed last."""
        return max(names, key=lambda name: self._positions.get(name, -1))

    def reshape(self, x: ir.Expr, shape: Sequence[Index]) -> ir.Expr:
        return self.emit(relax.op.reshape(x, relax.ShapeExpr([as_expr(n) for n in shape])))

    def permute(self, x: ir.Expr, axes: Sequence[int]) -> ir.Expr:
        return self.emit(relax.op.permute_dims(x, list(axes)))

    def rebuild(self, block: relax.DataflowBlock) -> relax.DataflowBlock:
        for binding in block.bindings:
            if isinstance(binding, relax.MatchCast):
                self._bindings.append(binding)
                continue
            value = self._rewrite(self._with_aliases_resolved(binding.value))
            is_result = not isinstance(binding.var, relax.DataflowVar)
            if is_result and op_name(binding.value) is not None and self._is_borrowed(value):
                # A result that was a fresh tensor must not become an input or a constant.
                value = self._builder.normalize(relax.op.reshape(value, binding.var.ty.shape))
            self._bind(binding.var, value)
        return relax.DataflowBlock(self._bindings, block.span)

    def _bind(self, var: ir.Var, value: ir.Expr) -> None:
        self._bindings.append(relax.VarBinding(var, value))
        self._values[var] = value
        self._positions[var] = len(self._bindings)

    def _is_borrowed(self, value: ir.Expr) -> bool:
        return is_constant(value) or (isinstance(value, ir.Var) and value not in self._values)

    def _with_aliases_resolved(self, value: ir.Expr) -> ir.Expr:
        if isinstance(value, ir.Var):
            source = self.definition(value)
            alias = isinstance(source, ir.Var) or is_constant(source)
            return source if alias and isinstance(value, relax.DataflowVar) else value
        if isinstance(value, ir.Tuple):
            items = [self._with_aliases_resolved(item) for item in value.fields]
            return value if _all_same(items, value.fields) else ir.Tuple(items)
        if op_name(value) is not None:
            args = [self._with_aliases_resolved(arg) for arg in value.args]
            if not _all_same(args, value.args):
                return self._builder.normalize(with_args(value, args))
        return value

    def _rewrite(self, value: ir.Expr) -> ir.Expr:
        if isinstance(value, ir.Call | ir.TupleGetItem) and is_plain(value):
            for rule in self._rules:
                if (replacement := rule(self, value)) is not None:
                    return replacement
        return value


def ApplyRules(rules: Sequence[Rule], name: str) -> Pass:
    """Rewrite dataflow blocks by the first rule that applies to each value, again and again.

    Rules see only calls on tensors whose dtypes and shapes are known and not empty. What they make
    unused is left for dead code elimination.
    """
    return ApplyPlannedRules(lambda _: rules, name)


def ApplyPlannedRules(plan: Callable[[relax.DataflowBlock], Sequence[Rule]], name: str) -> Pass:
    """The same, for rules that must first see a whole block."""

    def run(mod: IRModule, _: PassContext) -> IRModule:
        def rebuild(block: relax.DataflowBlock) -> relax.DataflowBlock:
            # Rules turn copies into aliases, which a call that writes in place would notice.
            if any(op_name(binding.value) in IN_PLACE for binding in block.bindings):
                return block
            return Graph(mod, plan(block)).rebuild(block)

        result = mod.clone()
        for var, func in mod.functions_items():
            if isinstance(func, relax.Function) and not any(k in func.attrs for k in _LEFT_ALONE):
                result[var] = tvm_ffi.structural_map(func, (relax.DataflowBlock, rebuild))
        return result

    return module_pass(run, opt_level=0, name=name)


def op_name(expr: ir.Expr) -> str | None:
    return str(expr.op.name) if isinstance(expr, ir.Call) and isinstance(expr.op, ir.Op) else None


def with_args(call: ir.Call, args: Sequence[ir.Expr], **attrs: Any) -> ir.Call:
    """The same operator on other operands, with some attributes changed."""
    changed = call.attrs
    if attrs:
        kind = call.attrs.__tvm_ffi_type_info__
        kept = {field.name: getattr(call.attrs, field.name) for field in kind.fields}
        changed = ir.make_node(kind.type_key, **(kept | attrs))
    return ir.Call(call.op, list(args), changed, call.ty_args)


def shape_of(tensor: ir.Expr) -> list[Index]:
    return [as_index(extent) for extent in tensor.ty.shape.values]


def tensor_dtype(tensor: ir.Expr) -> str:
    return str(tensor.ty.dtype.dtype)


def is_constant(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.GenericConst) and isinstance(expr.ty, relax.TensorType)


def array_of(constant: ir.Expr) -> np.ndarray:
    """A constant's elements. They are shared with it, so they must not be changed."""
    return np.from_dlpack(constant.value)


def as_constant(array: np.ndarray) -> ir.Expr:
    """Unlike `relax.const` on an array, this keeps 64-bit types."""
    return relax.const(tvm.runtime.tensor(array))


def _all_same(first: Sequence[ir.Expr], second: Sequence[ir.Expr]) -> bool:
    return all(a.same_as(b) for a, b in zip(first, second, strict=True))


def is_plain(value: ir.Call | ir.TupleGetItem) -> bool:
    """Whether rules may look at it."""
    operands = value.args if isinstance(value, ir.Call) else [value.tuple_value]
    return all(_is_plain_type(expr.ty) for expr in (value, *operands))


def _is_plain_type(ty: ir.Type) -> bool:
    if isinstance(ty, ir.TupleType):
        return all(map(_is_plain_type, ty.fields))
    if not isinstance(ty, relax.TensorType):
        return not isinstance(ty, relax.AnyType)
    known = isinstance(ty.shape, relax.ShapeExpr) and ty.dtype is not None and ty.vdevice is None
    return known and not any(is_static(as_index(extent), 0) for extent in ty.shape.values)
