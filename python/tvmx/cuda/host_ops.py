"""Brings back to the device what ops such as `unique` and `nonzero` compute on the host."""

import tvm_ffi
from tvm import IRModule, ir, relax
from tvm.ir.transform import Pass, PassContext, module_pass

from tvmx.target import Gpu
from tvmx.transform.rewriter import op_name

# How the functions start with which TVM runs ops in NumPy.
_NUMPY = "relax.run."


def CopyHostResults(gpu: Gpu) -> Pass:
    """As with TVM's own copies, the device is the first of its kind."""

    def copied(value: ir.Expr, ty: ir.Type) -> ir.Expr:
        if isinstance(ty, relax.TupleType):
            items = enumerate(ty.fields)
            return relax.Tuple([copied(relax.TupleGetItem(value, n), item) for n, item in items])
        if not isinstance(ty, relax.TensorType):
            return value
        return relax.call_pure_packed("vm.builtin.to_device", value, gpu.device_type, 0, ty_args=ty)

    def copy_result(call: ir.Call) -> ir.Expr:
        callee = call.args[0] if op_name(call) == "relax.call_pure_packed" else None
        is_on_host = isinstance(callee, relax.ExternFunc) and callee.global_symbol.startswith(
            _NUMPY
        )
        has_tensors = isinstance(call.ty, relax.TensorType | relax.TupleType)
        return copied(call, call.ty) if is_on_host and has_tensors else call

    def run(mod: IRModule, _: PassContext) -> IRModule:
        result = mod.clone()
        for var, func in mod.functions_items():
            if isinstance(func, relax.Function):
                changed = tvm_ffi.structural_map(func, (ir.Call, copy_result))
                if not changed.same_as(func):
                    result[var] = relax.BlockBuilder(mod).normalize(changed)
        return result

    return module_pass(run, opt_level=0, name="tvmx.cuda.CopyHostResults")
