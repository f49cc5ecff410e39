"""Keeps variables out of tensor types wherever a closure may capture them."""

import tvm_ffi
from tvm import IRModule, ir, relax
from tvm.ir.transform import Pass, PassContext, module_pass

from tvmx.kernel.walk import nodes


def DetachClosureShapes() -> Pass:
    """Restate `R.Tensor(shape_variable)` by its extents, or else by its rank.

    A lifted closure gets what it captures after its own parameters, so their types cannot use it.
    """

    def run(mod: IRModule, _: PassContext) -> IRModule:
        result = mod.clone()
        for name, function in mod.functions_items():
            if isinstance(function, relax.Function) and nodes(function.body, relax.Function):
                result[name] = tvm_ffi.structural_map(function, (relax.TensorType, _detached))
        return result

    return module_pass(run, opt_level=0, name="tvmx.DetachClosureShapes")


def _detached(ty: relax.TensorType) -> relax.TensorType:
    if not isinstance(ty.shape, ir.Var):
        return ty
    extents = ty.shape.ty.values
    return relax.TensorType(extents, ty.dtype, ty.vdevice, ty.ndim if extents is None else -1)
