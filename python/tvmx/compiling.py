"""From a model to a callable."""

from collections.abc import Mapping, Sequence
from typing import Any

import tvm

from tvmx.building import build
from tvmx.frontend.sources import import_model
from tvmx.runtime.model import Model
from tvmx.target import TargetLike, resolve_target


def compile(
    model: Any,
    target: TargetLike = "llvm",
    shapes: Mapping[str, Sequence[int]] | None = None,
    threads: int | None = None,
) -> Model:
    """Compile a path to an ONNX file, an `onnx.ModelProto` or an IRModule.

    `shapes` fixes the shapes of an ONNX model's inputs, by name. `threads` is how many threads a
    call uses; the default is TVM_NUM_THREADS, or else every core that the process may use.
    """
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    imported = import_model(model, shapes)
    target = resolve_target(target)
    if threads is not None and target.kind.name == "llvm":
        target = tvm.target.Target({**target.export(), "num-cores": threads})
    device = tvm.device(target.get_target_device_type(), 0)
    return Model(build(imported.mod, target), imported.inputs, device, threads)
