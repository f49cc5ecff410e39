"""What the ONNX standard says of a node: its defaults, its outputs' types and its definition."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, shape_inference
from tvm import relax

from tvmx.frontend.onnx.inputs import dtype_named
from tvmx.frontend.onnx.values import Symbolic, Value, dtype_of, extents_of


def domain_of(item: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


@functools.cache
def find_schema(domain: str, op: str, opset: int) -> defs.OpSchema | None:
    return defs.get_schema(op, opset, domain) if defs.has(op, opset, domain) else None


@functools.cache
def defaults_of(schema: defs.OpSchema | None) -> dict[str, Any]:
    attributes = schema.attributes.values() if schema else ()
    return {a.name: attribute_value(a.default_value) for a in attributes if a.default_value.type}


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return tuple(value) if isinstance(value, list) else value


def has_definition(schema: defs.OpSchema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def definition(
    schema: defs.OpSchema, node: onnx.NodeProto, inputs: Sequence[Value | None], opset: int
) -> onnx.FunctionProto:
    """Return the op as a function of other ops."""
    if schema.has_context_dependent_function:
        types = [_type_of(value).SerializeToString() for value in inputs]
        version = _closest(schema.context_dependent_function_opset_versions, opset)
        text = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    else:
        version = _closest(schema.function_opset_versions, opset)
        text = schema.get_function_with_opset_version(version)
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        raise NotImplementedError("ONNX gives no definition for these operands")
    for attribute in schema.attributes.values():
        if attribute.default_value.type:
            function.attribute_proto.append(attribute.default_value)
    return function


def expected_types(
    schema: defs.OpSchema, node: onnx.NodeProto, inputs: Sequence[Value | None]
) -> Mapping[str, onnx.TypeProto]:
    """Return the outputs' types by name. An invalid node raises one of ONNX's errors."""
    if not all(value is None or _is_tensor(value) for value in inputs):
        return {}
    types = {name: _type_of(value) for name, value in zip(node.input, inputs, strict=True)}
    return shape_inference.infer_node_outputs(schema, node, types)


def check_type(name: str, value: Value, expected: onnx.TypeProto, trust_sizes: bool) -> None:
    """Refuse an output of the wrong dtype or shape, such as a converter's placeholder."""
    tensor = expected.tensor_type
    if not tensor.elem_type:
        return
    is_right = _is_tensor(value) and dtype_of(value) == dtype_named(tensor.elem_type, name)
    if is_right and tensor.HasField("shape"):
        extents, dims = extents_of(value), tensor.shape.dim
        is_right = len(extents) == len(dims) and not any(
            trust_sizes and isinstance(n, int) and dim.HasField("dim_value") and n != dim.dim_value
            for n, dim in zip(extents, dims, strict=True)
        )
    if not is_right:
        raise NotImplementedError(f"its output {name!r} is not supported for these operands")


def _is_tensor(value: Value) -> bool:
    return isinstance(value, Symbolic) or (
        isinstance(value.ty, relax.TensorType) and value.ty.shape is not None
    )


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [n if isinstance(n, int) else None for n in extents_of(value)]
    return helper.make_tensor_type_proto(
        helper.np_dtype_to_tensor_dtype(np.dtype(dtype_of(value))), shape
    )


def _closest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))
