"""Gives a tensor that the program writes to a buffer of its own."""

from tvm import IRModule, relax, te
from tvm.ir import Call, Expr, Op
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.relax.expr_functor import PyExprMutator, mutator

from tvmx.errors import calls_in
from tvmx.legalize.table import has_lowering, is_tensor, known_shape
from tvmx.transform.rewriter import IN_PLACE


def IsolateWrites() -> Pass:
    """Copy an op's result if an in-place or impure call may write to it.

    Later passes take values to be immutable: they fold `zeros` into a constant, or drop a
    reshape of an input. The write would then change the constant or the input. The copy usually
    fuses into the op.
    """

    def run(mod: IRModule, _: PassContext) -> IRModule:
        written = _written(mod)
        if not written:
            return mod
        isolator = _Isolator(mod, written)
        for name, function in mod.functions_items():
            if isinstance(function, relax.Function) and "Primitive" not in function.attrs:
                isolator.builder_.update_func(name, isolator.visit_expr(function))
        return isolator.builder_.get()

    return module_pass(run, opt_level=0, name="tvmx.IsolateWrites")


def _written(mod: IRModule) -> set[Expr]:
    """Return the variables that may be written to, and those that may be the same memory."""
    direct: list[Expr] = []
    passed: list[Expr] = []
    for _, call in calls_in(mod):
        if not isinstance(call.op, Op):
            (passed if call.op.ty.purity else direct).extend(call.args)
        elif call.op.name in IN_PLACE:
            args = call.args[1].fields if "call_tir" in call.op.name else call.args[1:]
            direct += [args[int(n)] for n in call.attrs.inplace_indices if n >= 0]
    if not direct:
        return set()
    sources = {}
    for function in mod.functions.values():
        if isinstance(function, relax.Function):
            sources.update(relax.analysis.get_var2val(function))
    written: set[Expr] = set()
    pending = direct + passed  # a pure function may hand its argument to an in-place call
    while pending:
        value = pending.pop()
        if isinstance(value, relax.Var) and value not in written:
            written.add(value)
            pending.append(sources.get(value))
        pending += _holders(value)
    return written


def _holders(value: Expr | None) -> list[Expr]:
    if isinstance(value, relax.Tuple):
        return list(value.fields)
    if isinstance(value, relax.TupleGetItem):
        return [value.tuple_value]
    if isinstance(value, relax.If):
        return [value.true_branch.body, value.false_branch.body]
    return []


@mutator
class _Isolator(PyExprMutator):
    def __init__(self, mod: IRModule, written: set[Expr]) -> None:
        super().__init__(mod)
        self._written = written
        self._is_written = False

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        self._is_written = binding.var in self._written
        super().visit_var_binding_(binding)

    def visit_call_(self, call: Call) -> Expr:
        call = self.visit_expr_post_order(call)
        if self._is_written and isinstance(call.op, Op) and has_lowering(call.op):
            return self._copy(self.builder_.emit(call))
        return call

    def _copy(self, value: Expr) -> Expr:
        if isinstance(value.ty, relax.TupleType):
            items = (self.builder_.emit(value[n]) for n in range(len(value.ty.fields)))
            return relax.Tuple([self.builder_.emit(self._copy(item)) for item in items])
        if not is_tensor(value) or known_shape(value) is None:
            return value
        return self.builder_.call_te(
            lambda x: te.compute(x.shape, lambda *i: x[i], name="copy"),
            value,
            primfunc_name_hint="copy",
        )
