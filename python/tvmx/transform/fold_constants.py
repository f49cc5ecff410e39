"""Folds the cheap operators on constants with NumPy, which needs no code generation."""

from collections.abc import Callable

import numpy as np
from tvm import ir, relax, tirx

from tvmx.kernel.index import estimate, is_static, product
from tvmx.transform.rewriter import (
    Graph,
    array_of,
    as_constant,
    is_constant,
    op_name,
    shape_of,
    tensor_dtype,
)

# A folded result may have this many elements even if its operands are smaller.
SMALL = 4096

_DTYPES = frozenset(["bool", "int8", "uint8", "int32", "int64", "float16", "float32", "float64"])
_EXACT: dict[str, Callable[..., np.ndarray]] = {
    "relax.add": np.add,
    "relax.multiply": np.multiply,
    "relax.equal": np.equal,
    "relax.less": np.less,
    "relax.greater": np.greater,
    "relax.logical_and": np.logical_and,
    "relax.logical_not": np.logical_not,
    "relax.where": np.where,
}
_EXACT_FOR_FLOATS: dict[str, Callable[..., np.ndarray]] = {
    "relax.subtract": np.subtract,
    "relax.divide": np.divide,
    "relax.negative": np.negative,
    "relax.sqrt": np.sqrt,
    "relax.isnan": np.isnan,
    "relax.astype": np.asarray,
}


def is_worth_folding(result: ir.Expr, operands: list[ir.Expr]) -> bool:
    """Whether a result is static and no larger than the constants that it replaces."""
    size = product(shape_of(result))
    replaced = sum(estimate(product(shape_of(operand))) for operand in operands)
    return isinstance(size, int) and size <= max(replaced, SMALL)


def fold_constants(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    name = op_name(call)
    if name == "relax.shape_to_tensor":
        extents = [int(n) for n in call.args[0].ty.values or () if isinstance(n, tirx.IntImm)]
        complete = is_static(shape_of(call)[0], len(extents))
        return as_constant(np.array(extents, "int64")) if complete else None
    if name is None or not isinstance(call.ty, relax.TensorType):
        return None
    tensors = [arg for arg in call.args if isinstance(arg.ty, relax.TensorType)]
    if not (tensors and all(map(is_constant, tensors)) and is_worth_folding(call, tensors)):
        return None
    if not _DTYPES.issuperset(map(tensor_dtype, [call, *tensors])):
        return None
    with np.errstate(all="ignore"):
        result = _evaluate(call, [array_of(tensor) for tensor in tensors])
        if result is None:
            return None
        return as_constant(np.asarray(result, tensor_dtype(call)))


def _evaluate(call: ir.Call, arrays: list[np.ndarray]) -> np.ndarray | None:
    name, attrs = call.op.name, call.attrs
    if name in _EXACT:
        return _EXACT[name](*arrays)
    if name in _EXACT_FOR_FLOATS and "float" in tensor_dtype(call.args[0]):
        # Casts to integers are left to the kernels, which define them out of range.
        return None if "int" in tensor_dtype(call) else _EXACT_FOR_FLOATS[name](*arrays)
    if name == "relax.reshape":
        return arrays[0].reshape(shape_of(call))
    if name == "relax.permute_dims":
        return arrays[0].transpose(None if attrs.axes is None else list(attrs.axes))
    if name == "relax.flip":
        return np.flip(arrays[0], int(attrs.axis))
    if name == "relax.take" and len(arrays) == 2:
        table, indices = arrays
        extent = table.size if attrs.axis is None else table.shape[attrs.axis]
        in_range = ((indices >= 0) & (indices < extent)).all()
        return table.take(indices, attrs.axis) if in_range else None
    return None
