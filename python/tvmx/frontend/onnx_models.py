"""Imports ONNX models, through TVM's importer."""

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike

import onnx
from google.protobuf.message import DecodeError
from tvm import IRModule
from tvm.relax.frontend.onnx import from_onnx


def import_onnx(
    model: onnx.ModelProto | str | PathLike[str], shapes: Mapping[str, Sequence[int]]
) -> tuple[IRModule, list[str]]:
    """Return the model as Relax with its weights as constants, and the names of its inputs."""
    if not isinstance(model, onnx.ModelProto):
        model = _read(model)
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in weights]
    if unknown := shapes.keys() - set(names):
        raise ValueError(f"shapes names {sorted(unknown)}, but the model's inputs are {names}")
    with warnings.catch_warnings():
        # The importer warns of each dynamic dimension and each name that it respells.
        warnings.filterwarnings("ignore", "Input .* has unknown dimension|Renaming name")
        return from_onnx(model, {name: list(shape) for name, shape in shapes.items()}), names


def _read(path: str | PathLike[str]) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
    except DecodeError as error:
        raise ValueError(f"{path} is not an ONNX model, or it is truncated") from error
    if not model.graph.output:
        raise ValueError(f"{path} is not an ONNX model: it has no graph with outputs")
    return model
