"""The table of converters, and what each is told of its node.

A converter takes a Step and then the op's arguments, in the order of its schema and with defaults
filled in. Tensors are Relax expressions, and dynamic sizes are int64 expressions. PyTorch has
worked out the result's shape and dtype, so converters take them from the Step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tvm import ir, relax

from tvmx.transform.rewriter import as_constant, tensor_dtype

Converter = Callable[..., Any]

CONVERTERS: dict[Any, Converter] = {}

_DTYPES = {
    getattr(torch, name): name
    for name in (
        *("bool", "uint8", "int8", "int16", "int32", "int64"),
        *("float16", "bfloat16", "float32", "float64"),
    )
}


@dataclass(frozen=True)
class Step:
    builder: relax.BlockBuilder
    node: torch.fx.Node
    types: list[Any]  # of its results, with None for one that is no tensor

    @property
    def shape(self) -> list[Any]:
        return list(self.types[0].shape.values)

    @property
    def dtype(self) -> str:
        return str(self.types[0].dtype)

    @property
    def math_dtype(self) -> str:
        return widened(self.dtype)

    def emit(self, expr: ir.Expr) -> ir.Expr:
        return self.builder.emit(expr)

    def tensor(self, value: Any, dtype: str | None = None) -> ir.Expr:
        """Return a tensor, number or size as a tensor, by default of the dtype to compute in."""
        dtype = dtype or self.math_dtype
        if isinstance(value, bool | int | float):
            with np.errstate(over="ignore"):
                return as_constant(np.asarray(value).astype(dtype))
        if ir.is_prim_expr(value):
            value = relax.op.reshape(relax.op.shape_to_tensor(relax.ShapeExpr([value])), [])
        value = self.builder.normalize(value)
        return value if tensor_dtype(value) == dtype else self.emit(value.astype(dtype))

    def reshaped(self, x: ir.Expr) -> ir.Expr:
        return relax.op.reshape(x, relax.ShapeExpr(self.shape))

    def spread(self, x: Any) -> ir.Expr:
        return relax.op.broadcast_to(self.tensor(x, self.dtype), relax.ShapeExpr(self.shape))


def converts(*names: str) -> Callable[[Converter], Converter]:
    """Register a converter for ATen ops, each named as `add.Tensor`, or as `relu` if default."""

    def register(converter: Converter) -> Converter:
        for name in names:
            packet, _, overload = name.partition(".")
            CONVERTERS[getattr(getattr(torch.ops.aten, packet), overload or "default")] = converter
        return converter

    return register


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise NotImplementedError(otherwise)


def dtype_name(dtype: torch.dtype) -> str:
    require(dtype in _DTYPES, f"{dtype} is not supported")
    return _DTYPES[dtype]


def widened(dtype: str) -> str:
    """PyTorch computes on 16-bit floats in float32."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype
