"""Gives every op operands whose shapes are known, if only as symbols, and known to fit."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import tvm_ffi
from tvm import IRModule, relax, sym, tirx
from tvm.ir import Call, Expr, Op, StringImm
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.relax.expr_functor import PyExprMutator, mutator

from tvmx.errors import blaming_op, plain_numbers
from tvmx.legalize.mistyped import with_right_type
from tvmx.legalize.requirements import REQUIREMENTS, SHRINKING
from tvmx.legalize.scalars import index
from tvmx.legalize.stages import may_be_negative, same, static
from tvmx.legalize.table import (
    flat_operands,
    has_lowering,
    is_constant,
    is_tensor,
    known_shape,
    knows_result_shape,
    result_types,
    short_name,
    with_flat_operands,
    with_literal_tuples,
)

_Extents = dict[tvm_ffi.StructuralKey, Expr]


def ResolveShapes() -> Pass:
    """Name the unknown extents of operands, broadcast at run time, and check what must agree.

    TVM lowers an op only if every shape around it is spelled out. A tensor whose rank or dtype is
    unknown stays as it is.
    """

    def run(mod: IRModule, _: PassContext) -> IRModule:
        mod = mod.clone()
        for name, function in mod.functions_items():
            if isinstance(function, relax.Function) and "Primitive" not in function.attrs:
                mod[name] = _Resolver(mod, function).resolve()
        return mod

    return module_pass(run, opt_level=0, name="tvmx.ResolveShapes")


@mutator
class _Resolver(PyExprMutator):
    def __init__(self, mod: IRModule, function: relax.Function) -> None:
        super().__init__(mod)
        self._function = function
        self._depth = 0
        self._spelled: dict[Expr, Expr] = {}
        self._sources: dict[tvm_ffi.StructuralKey, _Extents] = {}
        # Checks that need only the parameters run first, where they do not divide the graph.
        self._early_checks: dict[tvm_ffi.StructuralKey, Call] = {}
        types = relax.TupleType([param.ty for param in function.params])
        self._early_symbols = set(relax.analysis.definable_tir_vars_in_type(types))

    def resolve(self) -> relax.Function:
        new = self.visit_expr(self._function)
        if not self._early_checks:
            return new
        checks = [
            relax.VarBinding(relax.Var("check", relax.AnyType()), check)
            for check in self._early_checks.values()
        ]
        body = relax.SeqExpr([relax.BindingBlock(checks), *new.body.blocks], new.body.body)
        whole = relax.Function(new.params, body, new.ret_ty, new.is_pure, new.attrs)
        return self.builder_.normalize(whole)

    def visit_seq_expr_(self, scope: relax.SeqExpr) -> Expr:
        self._depth += 1
        with self._own_names():
            result = super().visit_seq_expr_(scope)
        self._depth -= 1
        return result

    def visit_dataflow_block_(self, block: relax.DataflowBlock) -> relax.BindingBlock:
        with self._own_names():
            return super().visit_dataflow_block_(block)

    @contextlib.contextmanager
    def _own_names(self) -> Iterator[None]:
        outer, self._spelled = self._spelled, dict(self._spelled)
        yield
        self._spelled = outer

    def visit_call_(self, call: Call) -> Expr:
        call = self.visit_expr_post_order(call)
        if not isinstance(call.op, Op) or not has_lowering(call.op) or ".inspect." in call.op.name:
            return call
        with blaming_op(call):
            call = with_literal_tuples(self.builder_, call)
            site = _Site(self, call, [self._spell(operand) for operand in flat_operands(call)])
            if call.op.name in REQUIREMENTS and None not in site.shapes:
                REQUIREMENTS[call.op.name](site)
            call = site.fitted_call()
            if SHRINKING.search(call.op.name) and knows_result_shape(call):
                for extent in filter(may_be_negative, result_types(call)[0].shape):
                    site.require(extent >= 0, "the input is too small")
            return with_right_type(call)

    def _spell(self, operand: Expr) -> Expr:
        """Return an operand in a form that shows its extents."""
        ty = operand.ty
        if isinstance(ty, relax.ShapeType) and ty.values is not None:
            return operand if isinstance(operand, relax.ShapeExpr) else relax.ShapeExpr(ty.values)
        if known_shape(operand) is not None or ty.ndim < 0:
            return operand
        if operand not in self._spelled:
            self._spelled[operand] = self._with_new_symbols(operand)
        return self._spelled[operand]

    def _with_new_symbols(self, operand: Expr) -> Expr:
        ty = operand.ty
        symbols = [
            tirx.Var(f"{getattr(operand, 'name', 'n')}_{n}", "int64") for n in range(ty.ndim)
        ]
        if is_tensor(operand):
            given = None if ty.shape is None else ty.shape.ty.values
            new = relax.TensorType(symbols if given is None else given, ty.dtype, ty.vdevice)
            return self.builder_.match_cast(operand, new)
        source = self.lookup_binding(operand)
        if isinstance(source, Call) and source.op == Op.get("relax.tensor_to_shape"):
            (extents,) = source.args
            if is_constant(extents) and (extents.value.numpy() >= 0).all():
                return relax.ShapeExpr(extents.value.numpy().tolist())
        self.builder_.match_cast(operand, relax.ShapeType(symbols))
        if symbols:
            self.check(tirx.all(*(n >= 0 for n in symbols)), "a shape has a negative extent")
        return relax.ShapeExpr(symbols)

    def broadcast_extent(self, sources: _Extents) -> Expr:
        """Return the first extent that is not 1, and remember what it is made of.

        That keeps the expression from growing with each op that broadcasts the same symbols.
        """
        extent = functools.reduce(
            lambda rest, n: tirx.Select(tirx.EQ(n, index(1)), rest, n), sources.values()
        )
        self._sources[tvm_ffi.StructuralKey(extent)] = sources
        return extent

    def broadcast_sources(self, extent: Expr) -> _Extents:
        key = tvm_ffi.StructuralKey(extent)
        return self._sources.get(key, {key: extent})

    def check(self, condition: Expr, complaint: str) -> None:
        condition = sym.Analyzer().simplify(tirx.convert(condition))
        if static(condition) == 1:
            return
        complaint = plain_numbers(complaint)
        if static(condition) == 0:
            raise ValueError(complaint)
        # The VM's own test that a scalar equals a constant, which takes a message.
        unused_heap = relax.const([0], "int64")
        args = condition.astype("int64"), unused_heap, 0, 1, StringImm(complaint + ";")
        check = relax.call_pure_packed(
            "vm.builtin.match_prim_value", *args, ty_args=relax.AnyType()
        )
        if self._depth == 1 and self._early_symbols >= set(tirx.analysis.undefined_vars(condition)):
            self._early_checks.setdefault(tvm_ffi.StructuralKey(condition), check)
        else:
            self.builder_.emit(check, "check")


class _Site:
    """One call's operands, changed by the op's rule until they fit. See `requirements.Operands`."""

    def __init__(self, resolver: _Resolver, call: Call, operands: list[Expr]) -> None:
        self._resolver = resolver
        self._builder = resolver.builder_
        self._call = call
        self._matched: dict[int, dict[int, Expr]] = {}
        self.attrs = call.attrs
        self.operands = operands
        self.shapes: list[Any] = [known_shape(operand) for operand in operands]

    def require(self, condition: Expr, complaint: str) -> None:
        self._resolver.check(condition, f"{short_name(self._call)}: {complaint}")

    def match(self, operand: int, axis: int, extent: Expr) -> None:
        shape = self.shapes[operand]
        if same(shape[axis], extent):
            return
        complaint = f"axis {axis} of operand {operand} is {shape[axis]} long, not {extent}"
        self.require(tirx.EQ(shape[axis], extent), complaint)
        self._matched.setdefault(operand, {})[axis] = extent

    def fitted_call(self) -> Call:
        """Return the call on the new operands, cast to the matched extents if TVM needs that."""
        call = self._call
        is_unchanged = all(map(Expr.same_as, flat_operands(call), self.operands))
        if not (is_unchanged and knows_result_shape(call)):  # its type may predate its operands'
            call = self._builder.normalize(with_flat_operands(call, self.operands))
        if knows_result_shape(call) or not self._matched:
            return call
        for n, extents in self._matched.items():
            shape = [extents.get(axis, old) for axis, old in enumerate(self.shapes[n])]
            ty = relax.TensorType(shape, self.operands[n].ty.dtype, self.operands[n].ty.vdevice)
            self.operands[n] = self._builder.match_cast(self.operands[n], ty)
        return self._builder.normalize(with_flat_operands(call, self.operands))

    def broadcast(self, operands: Sequence[int], skip: int = 0) -> None:
        wanted = {n: list(self.shapes[n]) for n in operands}
        for axis in range(-skip - 1, -max(map(len, wanted.values())) - 1, -1):
            longer = [shape for shape in wanted.values() if len(shape) >= -axis]
            stretched = [shape for shape in longer if static(shape[axis]) != 1]
            if stretched:
                extent = functools.reduce(self._common_extent, (s[axis] for s in stretched))
                for shape in stretched:
                    shape[axis] = shape[axis] if same(shape[axis], extent) else extent
        for n, shape in wanted.items():
            if not all(map(Expr.same_as, shape, self.shapes[n])):
                self.operands[n] = self._builder.emit(
                    relax.op.broadcast_to(self.operands[n], shape)
                )
                self.shapes[n] = shape

    def _common_extent(self, a: Expr, b: Expr) -> Expr:
        first, second = (self._resolver.broadcast_sources(extent) for extent in (a, b))
        if same(a, b) or second.keys() <= first.keys():
            return a
        if first.keys() <= second.keys():
            return b
        fits = tirx.any(tirx.EQ(a, b), a == 1, b == 1)
        self.require(fits, f"the extents {a} and {b} do not broadcast")
        if static(a) is not None or static(b) is not None:
            return b if static(a) is None else a
        return self._resolver.broadcast_extent(first | second)
