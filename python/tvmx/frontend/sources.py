"""Turns whatever `compile` is given into a Relax module with named inputs."""

import importlib
import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from tvm import IRModule, relax, tirx

from tvmx.runtime.model import Input


@dataclass(frozen=True)
class Imported:
    mod: IRModule
    inputs: list[Input]


def import_model(source: Any, shapes: Mapping[str, Sequence[int]] | None = None) -> Imported:
    """Read a path to an ONNX file, an `onnx.ModelProto` or an IRModule."""
    if isinstance(source, IRModule):
        if shapes:
            raise ValueError("shapes applies to ONNX; fix an IRModule's with BindSymbolicVars")
        mod, names = source, [str(param.name) for param in source["main"].params]
    elif isinstance(source, str | PathLike) or type(source).__name__ == "ModelProto":
        if importlib.util.find_spec("onnx") is None:
            raise ModuleNotFoundError("reading ONNX needs the extra [onnx]: pip install onnx")
        reader = importlib.import_module("tvmx.frontend.onnx_models")
        mod, names = reader.import_onnx(source, shapes or {})
    else:
        kind = type(source).__name__
        raise TypeError(f"expected a path, an onnx.ModelProto or an IRModule, not {kind}")
    params = mod["main"].params
    return Imported(mod, [_describe(name, p.ty) for name, p in zip(names, params, strict=True)])


def _describe(name: str, ty: Any) -> Input:
    if not isinstance(ty, relax.TensorType) or ty.dtype is None or ty.ndim < 0:
        raise ValueError(f"input {name!r} must be a tensor of known dtype and rank, not {ty}")
    extents = ty.shape.values if isinstance(ty.shape, relax.ShapeExpr) else ["?"] * ty.ndim
    shape = tuple(int(n) if isinstance(n, tirx.IntImm) else str(n) for n in extents)
    return Input(name, shape, str(ty.dtype.dtype))
