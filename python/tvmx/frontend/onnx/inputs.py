"""Turns an ONNX graph's inputs into Relax parameters."""

from typing import Any

import onnx
from onnx import helper
from tvm import relax, tirx

from tvmx.frontend.imported import ModelError, Shapes, fixed_sizes, identifier
from tvmx.runtime.signature import UNKNOWN, TensorSpec

DTYPES = {
    *("bool", "float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


def dtype_named(element_type: int, user: str) -> str:
    """Return Relax's name of an ONNX element type, if it is one that kernels get right."""
    if element_type in helper.get_all_tensor_dtypes():
        dtype = str(helper.tensor_dtype_to_np_dtype(element_type))
        if dtype in DTYPES:
            return dtype
        raise ModelError(
            f"{user} has the unsupported type {onnx.TensorProto.DataType.Name(element_type)}"
        )
    raise ModelError(f"{user} is not a tensor of a known type")


def declared_inputs(graph: onnx.GraphProto) -> list[TensorSpec]:
    """Older models list their weights among the inputs. Those are left out."""
    weights = {tensor.name for tensor in graph.initializer}
    specs = []
    for value in graph.input:
        if value.name not in weights:
            tensor = value.type.tensor_type
            dtype = dtype_named(tensor.elem_type, f"input {value.name!r}")
            shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
            specs.append(TensorSpec(value.name, shape, dtype))
    return specs


def parameters(
    graph: onnx.GraphProto, shapes: Shapes
) -> tuple[dict[str, relax.Var], dict[tirx.Var, str]]:
    """Return a parameter for each input, and the name of each symbol in their shapes."""
    specs = declared_inputs(graph)
    sizes: dict[str, Any] = dict(fixed_sizes(specs, shapes))
    dimensions = {dimension for spec in specs for dimension in spec.shape or ()}
    names = {}

    def extent(dimension: int | str) -> Any:
        if isinstance(dimension, int):
            return dimension
        if dimension == UNKNOWN:
            return tirx.Var("unnamed", "int64")
        if dimension not in sizes:
            # Exporters write a cache's new length as "past + 1".
            terms = [int(t) if t.strip().isdecimal() else t.strip() for t in dimension.split("+")]
            if len(terms) > 1 and all(isinstance(t, int) or t in dimensions for t in terms):
                return sum(map(extent, terms))
            sizes[dimension] = tirx.Var(identifier(dimension), "int64")
            names[sizes[dimension]] = dimension
        return sizes[dimension]

    params = {}
    for spec in specs:
        shape = [int(n) for n in shapes[spec.name]] if spec.name in shapes else spec.shape
        if shape is None:
            raise ModelError(f"the model gives no rank for input {spec.name!r}: pass its shape")
        ty = relax.TensorType([extent(dimension) for dimension in shape], spec.dtype)
        params[spec.name] = relax.Var(identifier(spec.name), ty)
    return params, names


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return dim.dim_param or UNKNOWN
