"""Recipes for control flow, functions, tuples, casts and the user's own kernels."""

import contextlib

import numpy as np
import tvm
from tvm import relax, s_tir, te, tirx
from tvm.relax import op

from programs.program import Rejected, Value, recipe

NUMBERS = ["float32", "float64", "int32", "int64"]


@tvm.register_global_func("programs.reversed", override=True)
def reversed_copy(tensor):
    return tvm.runtime.tensor(tensor.numpy()[::-1].copy(), tensor.device)


def numbers(p, **needs):
    """An operand on which plain TIR and NumPy agree, even if the program forces another dtype."""
    x = p.operand(dtypes=NUMBERS, **needs)
    if x.dtype not in NUMBERS:
        raise Rejected(f"it takes no {x.dtype}")
    return x


@contextlib.contextmanager
def inner_scope(p):
    if p.depth >= 2:
        raise Rejected("nested too deeply")
    outer_bindings, outer_values = p.bindings, p.values
    p.bindings, p.values, p.depth = [], list(p.values), p.depth + 1
    try:
        yield
    finally:
        p.bindings, p.values, p.depth = outer_bindings, outer_values, p.depth - 1


def body_like(p, model):
    """Add some steps to an inner scope. Return it, and a result of the model's rank and dtype."""
    p.values.append(model)
    p.add_steps(p.random.randint(1, 4))
    result = [v for v in p.values if (v.ndim, v.dtype) == (model.ndim, model.dtype)][-1]
    return p.scope(result.expr), result


def erased(value):
    return relax.TensorType(dtype=value.dtype, ndim=value.ndim)


@recipe("if", "branch", "choose")
def branch(p, _):
    model, taken = p.operand(), p.chance(0.5)
    condition = p.given(np.array(taken))
    arms = []
    for _ in range(2):
        with inner_scope(p):
            arms.append(body_like(p, model))
    (if_true, first), (if_false, second) = arms
    p.keep(
        p.emit(relax.If(condition.expr, if_true, if_false)), (first if taken else second).expected
    )


@recipe("closure")
def closure(p, _):
    x = p.operand()
    param = Value(relax.Var("param", x.expr.ty), x.expected)
    with inner_scope(p):
        body, result = body_like(p, param)
    function = p.emit(relax.Function([param.expr], body, erased(result), p.is_pure))
    if p.chance(0.3):
        function = p.emit(p.emit(relax.Tuple([function]))[0])
    p.keep(p.emit(relax.Call(function, [x.expr])), result.expected)


@recipe("function")
def global_function(p, _):
    x = numbers(p)
    param = relax.Var("param", erased(x))
    helper = p.builder.normalize(relax.Function([param], op.abs(op.negative(param)), erased(x)))
    p.apply(p.builder.add_func(helper, "helper"), lambda x: abs(-x), x)


@recipe("match_cast", "cast")
def match_cast(p, _):
    x = p.operand()
    extents = [p.choice(n, tirx.Var("size", "int64")) for n in x.shape]
    p.cast(x, erased(x) if p.chance(0.2) else relax.TensorType(extents, x.dtype))


@recipe("tuple")
def nested_tuple(p, _):
    a, b = p.operand(), p.operand()
    outer = p.emit(relax.Tuple([p.emit(relax.Tuple([a.expr, b.expr])), a.expr]))
    p.keep(p.emit(p.emit(outer[0])[1]), b.expected)


@recipe("packed")
def packed_call(p, _):
    x = p.operand(dtypes=NUMBERS, ranks=range(1, 4))
    pure = p.depth > 0 or p.chance(0.7)
    p.is_pure &= pure

    def call(x):
        if pure:
            return op.call_pure_packed("programs.reversed", x, ty_args=x.ty)
        return relax.Call(relax.ExternFunc("programs.reversed"), [x], None, [x.ty])

    p.apply(call, lambda x: x[::-1], x)


def kernel_for(p, x, compute):
    """Return a TE kernel with int32 extents, int64 extents or symbols."""
    style = p.choice("int32", "int64", "generic")
    if relax.analysis.tir_vars_in_type(x.expr.ty):
        style = "generic"
    extents = [
        tirx.Var("n", "int64") if style == "generic" else tirx.const(n, style) for n in x.shape
    ]
    source = te.placeholder(extents, x.dtype, "source")
    return te.create_prim_func([source, *compute(source)])


@recipe("kernel", "two_outputs", "row_sum", "scheduled", "blockless", "in_place")
def user_kernel(p, name):
    x = numbers(p, ranks=range(1, 4), spelled=True, empty=False)

    def tripled(source):
        return te.compute(source.shape, lambda *i: source(*i) * 3, name="tripled")

    def row_sum(source):
        k = te.reduce_axis((0, source.shape[-1]), "k")
        return te.compute(source.shape[:-1], lambda *i: te.sum(source(*i, k), k), name="total")

    ty, function = x.expr.ty, lambda x: x * 3
    if name == "two_outputs":
        kernel = kernel_for(p, x, lambda source: [tripled(source), row_sum(source)])
        ty, function = (
            [ty, relax.TensorType(list(ty.shape)[:-1], x.dtype)],
            lambda x: [x * 3, x.sum(-1)],
        )
    elif name == "row_sum":
        kernel = kernel_for(p, x, lambda source: [row_sum(tripled(source))])
        ty, function = relax.TensorType(list(ty.shape)[:-1], x.dtype), lambda x: (x * 3).sum(-1)
    else:
        kernel = kernel_for(p, x, lambda source: [tripled(source)])
    if name == "scheduled":
        schedule = s_tir.Schedule(kernel)
        schedule.parallel(schedule.split(schedule.get_loops("tripled")[0], [None, 2])[0])
        kernel = schedule.mod["main"]
    if name == "blockless":
        lower = s_tir.transform.ConvertBlocksToOpaque(), s_tir.transform.LowerOpaqueBlock()
        kernel = tvm.transform.Sequential(lower)(tvm.IRModule.from_expr(kernel))["main"]
    if name == "in_place":
        return in_place(p, x)
    callee = p.builder.add_func(
        kernel if p.chance(0.2) else kernel.without_attr("global_symbol"), name
    )
    return p.apply(lambda x: relax.call_tir(callee, [x], ty), function, x, rounds="often")


def in_place(p, x):
    """Overwrite a value that an optimizer would like to share with an input or a constant."""
    buffer = tirx.decl_buffer([tirx.Var("n", "int64") for _ in x.shape], x.dtype, layout=None)
    at = [tirx.Var("i", "int64") for _ in x.shape]
    body = tirx.BufferStore(buffer, tirx.BufferLoad(buffer, at) + tirx.const(1, x.dtype), at)
    for i, extent in zip(at, buffer.shape, strict=True):
        body = tirx.For(i, tirx.const(0, "int64"), extent, tirx.ForKind.SERIAL, body)
    callee = p.builder.add_func(tirx.PrimFunc([buffer], body), "increment")
    zeroed = p.chance(0.5)

    def call(x):
        scratch = p.emit(op.zeros_like(x) if zeroed else op.astype(x, x.ty.dtype))
        return relax.call_tir_inplace(callee, [scratch], [0], x.ty)

    return p.apply(call, lambda x: (np.zeros_like(x) if zeroed else x) + 1, x, rounds="once")
