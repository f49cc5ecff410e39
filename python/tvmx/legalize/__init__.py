"""Relax ops to TIR: a table that completes and corrects TVM's. docs/numerics.md has its rules."""

# Each module enters its ops in the table.
from tvmx.legalize import (  # noqa: F401
    attention,
    convolution,
    creation,
    elementwise,
    gather,
    linear_algebra,
    losses,
    movement,
    normalization,
    ordering,
    pooling,
    quantization,
    reduction,
    resize,
    scatter,
    vision,
)
from tvmx.legalize.legalize_ops import REFUSED, LegalizeOps
from tvmx.legalize.resolve_shapes import ResolveShapes

__all__ = ["REFUSED", "LegalizeOps", "ResolveShapes"]
