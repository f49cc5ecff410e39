"""Restates the choices in extents, such as that of a pool with `ceil_mode`."""

import tvm_ffi
from tvm import IRModule, ir, relax, tirx
from tvm.ir.transform import Pass, PassContext, module_pass

from tvmx.kernel.stages import is_call
from tvmx.kernel.walk import nodes


def SelectInShapes() -> Pass:
    """Turn `if_then_else` on symbols into `Select`.

    FuseOps would take it for a Relax call, and TVM cannot size a GPU's workspace by it.
    """

    def run(mod: IRModule, _: PassContext) -> IRModule:
        result = mod.clone()
        for name, function in mod.functions_items():
            if isinstance(function, relax.Function):
                result[name] = tvm_ffi.structural_map(function, (ir.Call, _as_select))
            elif isinstance(function, tirx.PrimFunc):
                result[name] = _with_extents_restated(function)
        return result

    return module_pass(run, opt_level=0, name="tvmx.SelectInShapes")


def _with_extents_restated(kernel: tirx.PrimFunc) -> tirx.PrimFunc:
    """Its other choices may guard a read."""
    choices = set(map(tvm_ffi.StructuralKey, nodes([param.ty for param in kernel.params], ir.Call)))

    def restated(call: ir.Call) -> ir.Expr:
        return _as_select(call) if tvm_ffi.StructuralKey(call) in choices else call

    return tvm_ffi.structural_map(kernel, (ir.Call, restated)) if choices else kernel


def _as_select(call: ir.Call) -> ir.Expr:
    if not is_call(call, "prim.if_then_else"):
        return call
    # `Select` computes both sides, so neither may divide by what could be 0.
    divisions = nodes(call, tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
    is_safe = all(isinstance(division.b, tirx.IntImm) for division in divisions)
    return tirx.Select(*call.args) if is_safe else call
