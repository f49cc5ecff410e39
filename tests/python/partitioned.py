"""Patterns and checks for partitioned modules."""

import tvm
from tvm import relax
from tvm.relax.dpl import is_op, wildcard


def pattern(name, *operands, arity=2):
    """Match `relax.<name>` of `operands`, and of anything in its other places."""
    return is_op(f"relax.{name}")(*operands, *(wildcard() for _ in range(arity - len(operands))))


def marked(mod, attr):
    return [f for f in mod.functions.values() if f.attrs and attr in f.attrs]


def region_calls(mod):
    calls = []

    def visit(expr):
        if isinstance(expr, relax.Call) and isinstance(expr.op, relax.GlobalVar):
            calls.append("Codegen" in mod[expr.op].attrs)

    for function in mod.functions.values():
        if isinstance(function, relax.Function):
            relax.analysis.post_order_visit(function, visit)
    return sum(calls)


def regions_as_functions(mod):
    """Unmark the regions and lift their composites, so that stock TVM can run the module."""
    mod = mod.clone()
    for name, function in mod.functions_items():
        if function.attrs and "Codegen" in function.attrs:
            mod[name] = function.without_attr("Codegen")
    return relax.transform.LambdaLift()(mod)


def run_stock(mod, *arrays):
    vm = relax.VirtualMachine(relax.build(mod, "llvm"), tvm.cpu())
    return vm["main"](*map(tvm.runtime.tensor, arrays))
