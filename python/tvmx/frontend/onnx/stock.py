"""Calls TVM's converters, and refuses a result that took no notice of part of the node."""

from collections.abc import Iterator
from typing import Any

from tvm import ir, relax
from tvm.relax.frontend.onnx import onnx_frontend

from tvmx.frontend.onnx.node import Node
from tvmx.frontend.onnx.values import Value

_CONVERTERS = onnx_frontend._get_convert_map()

# TVM goes by an op's name alone. These are the names that it gives ONNX Runtime's meaning.
_MICROSOFT = {
    *("Attention", "BiasGelu", "EmbedLayerNormalization", "FastGelu"),
    *("MatMulInteger16", "SkipLayerNormalization"),
}

# Attributes that cannot change a result here.
_HARMLESS = {
    "BatchNormalization": {"momentum"},
    "Split": {"num_outputs"},
    "Conv": {"kernel_shape"},
    "ConvTranspose": {"kernel_shape"},
}


class _Attributes(dict[str, Any]):
    """Remembers which of its keys were asked for."""

    def __init__(self, attrs: dict[str, Any]) -> None:
        super().__init__(attrs)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, *default: Any) -> Any:
        self.read.add(key)
        return super().pop(key, *default)


class _Inputs(list[Any]):
    """Remembers which of its items were asked for. Those past the end are None, as TVM expects."""

    def __init__(self, inputs: list[Any]) -> None:
        super().__init__(inputs)
        self.read: set[int] = set()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self) if index.stop is None else index.stop)[index]]
        self.read.add(index % len(self) if index < 0 else index)
        return super().__getitem__(index) if index < len(self) else None

    def __iter__(self) -> Iterator[Any]:
        return iter(self[:])

    def __add__(self, more: Any) -> Any:
        return onnx_frontend.onnx_input(self[:] + more)


def has_converter(domain: str, op: str) -> bool:
    if domain == "com.microsoft":
        return op in _MICROSOFT or op == "Gelu"
    return domain == "" and op in _CONVERTERS and op not in _MICROSOFT


def convert(node: Node) -> list[Value]:
    """Return the node's outputs, or raise NotImplementedError if they might be wrong."""
    inputs = _Inputs([node.tensor(index) for index in range(len(node.inputs))])
    attrs = _Attributes(node.attrs | {"tvm_custom": {"name": "", "num_outputs": node.output_count}})
    converter = _CONVERTERS[node.op].get_converter(node.opset)
    result = node.builder.normalize(converter(node.builder, inputs, attrs, [{}, {}]))

    excused = attrs.read | _HARMLESS.get(node.op, set()) | {"consumed_inputs"}
    for name, value in node.attrs.items():
        if name not in excused and value != node.defaults.get(name):
            raise NotImplementedError(f"its attribute {name}={value!r} is not supported")
    for index, value in enumerate(node.inputs):
        if value is not None and index not in inputs.read:
            raise NotImplementedError(f"its input number {index + 1} is not supported")

    is_sequence = "Sequence" in node.op or node.op.startswith("Optional")
    if is_sequence or not isinstance(result.ty, relax.TupleType):
        return [result]
    if isinstance(result, ir.Tuple):
        return list(result.fields)
    result = node.builder.emit(result)
    return [relax.TupleGetItem(result, index) for index in range(len(result.ty.fields))]
