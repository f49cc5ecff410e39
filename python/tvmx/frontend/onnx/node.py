"""An ONNX node as converters see it."""

from dataclasses import dataclass
from typing import Any

from tvm import ir, relax

from tvmx.frontend.onnx.values import Value, as_tensor, elements_of


@dataclass(frozen=True)
class Node:
    builder: relax.BlockBuilder
    op: str
    opset: int
    inputs: list[Value | None]
    attrs: dict[str, Any]  # those that the node spells out
    defaults: dict[str, Any]  # those of the op's schema
    output_count: int  # up to the last one that is named

    def attr(self, name: str) -> Any:
        return self.attrs.get(name, self.defaults.get(name))

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def tensor(self, index: int) -> Any:
        """Return an input as a Relax tensor, or None if it is left out."""
        value = self.input(index)
        return None if value is None else as_tensor(value, self.builder)

    def integers(self, index: int) -> list[Any] | None:
        """Return an input's elements, if it is given and they are known without running."""
        elements = elements_of(self.input(index))
        return None if elements is None else list(elements.flat)

    def emit(self, expr: ir.Expr) -> ir.Expr:
        return self.builder.emit(expr)
