"""Reads ONNX files and the weights in or beside them."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from tvmx.frontend.imported import ModelError
from tvmx.runtime.files import PathLike, digest, file_digest, mapped

Source: TypeAlias = onnx.ModelProto | PathLike

# How the key of an external tensor's file name is encoded. Without it, a file stands alone.
_LOCATION_KEY = b"\x0a\x08location"


def read_model(source: Source) -> tuple[onnx.ModelProto, Path | None]:
    """Return the model without its external data, and the folder of that data."""
    if isinstance(source, onnx.ModelProto):
        model, folder, name = source, None, "the ModelProto"
    else:
        model, folder, name = onnx.ModelProto(), Path(source).parent, str(source)
        with Path(source).open("rb") as file, mapped(file) as content, memoryview(content) as view:
            try:
                model.ParseFromString(view)
            except DecodeError as error:
                raise ModelError(f"{name} is not an ONNX model, or it is truncated") from error
    if not model.graph.output or not model.opset_import:
        raise ModelError(f"{name} is not an ONNX model, or it is truncated: it has no whole graph")
    return model, folder


def fingerprint(source: Source) -> bytes | None:
    parts = [onnx.__version__.encode()]
    if isinstance(source, onnx.ModelProto):
        try:
            parts.append(digest(source.SerializeToString(deterministic=True)))
        except (EncodeError, ValueError):  # over 2 GB
            return None
    else:
        with Path(source).open("rb") as file, mapped(file) as content:
            parts.append(digest(content))
            stands_alone = content.find(_LOCATION_KEY) < 0
        if not stands_alone:
            model, folder = read_model(source)
            external = filter(uses_external_data, _tensors(model))
            parts += map(file_digest, sorted({_data_file(t, folder) for t in external}))
    return digest(b"".join(parts))


def read_tensor(tensor: onnx.TensorProto, folder: Path | None) -> np.ndarray:
    if uses_external_data(tensor):
        return _mapped_tensor(tensor, _data_file(tensor, folder))
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"cannot read the weight {tensor.name!r}: {error}") from error


def nodes_in(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """Yield every node, those of branches and loop bodies too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_in(attribute.g)


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for owner in (model.graph, *model.functions):
        for node in nodes_in(owner):
            for attribute in node.attribute:
                yield from (attribute.t, *attribute.g.initializer)


def _data_file(tensor: onnx.TensorProto, folder: Path | None) -> Path:
    location = Path(next((e.value for e in tensor.external_data if e.key == "location"), ""))
    if folder is None:
        raise ModelError(f"the weights in {location} were not loaded: pass the model's path")
    if location.is_absolute() or ".." in location.parts:
        raise ModelError(f"the external data {location} is outside the model's folder")
    # ONNX's own loader refuses symbolic links, which are all that a Hugging Face cache holds.
    if not (folder / location).is_file():
        raise ModelError(f"the model's external data {folder / location} is missing")
    return folder / location


def _mapped_tensor(tensor: onnx.TensorProto, path: Path) -> np.ndarray:
    """Map the data, so that a large weight is copied only once."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    dtype, shape = helper.tensor_dtype_to_np_dtype(tensor.data_type), tuple(tensor.dims)
    offset, length = int(entries.get("offset", 0)), math.prod(shape) * dtype.itemsize
    if int(entries.get("length", length)) != length:
        raise ModelError(f"the weight {tensor.name!r} has a length that does not fit its shape")
    if path.stat().st_size < offset + length:
        raise ModelError(f"the model's external data {path} is truncated, or a Git LFS pointer")
    if length == 0:
        return np.empty(shape, dtype)
    return np.memmap(path, dtype, "r", offset, math.prod(shape)).reshape(shape)
