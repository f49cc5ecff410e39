"""The other engines that can run a model."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import tvm
from tvm import relax

from tvmx._native import core
from tvmx.cli.arrays import Arrays
from tvmx.cli.job import Job
from tvmx.frontend.sources import Format, import_model
from tvmx.runtime.arrays import as_array, flatten

Call = Callable[[], list[Any]]


@dataclass(frozen=True)
class Engine:
    title: str
    prepare: Callable[[Job, Arrays], Call]  # returns a call of the model on those inputs
    formats: tuple[Format, ...]


def require(package: str) -> ModuleType:
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(f"this needs {package}: pip install {package}")
    return importlib.import_module(package)


def onnxruntime_session(model: str | bytes, threads: int | None) -> Any:
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads or core.usable_cores()
    options.log_severity_level = 4  # its errors are raised as well
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _stock_tvm(job: Job, inputs: Arrays) -> Call:
    executable = relax.build(import_model(job.source, job.shapes).mod, "llvm")
    vm = relax.VirtualMachine(executable, tvm.cpu())
    tensors = list(map(tvm.runtime.tensor, inputs.values()))
    core.set_threads(job.threads)
    return lambda: list(map(as_array, flatten(vm["main"](*tensors))))


def _onnxruntime(job: Job, inputs: Arrays) -> Call:
    return functools.partial(onnxruntime_session(str(job.model), job.threads).run, None, inputs)


def _openvino(job: Job, inputs: Arrays) -> Call:
    # Importing OpenVINO would report its use over the network. It does without this package.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    openvino = require("openvino").Core()
    network = openvino.read_model(str(job.model))
    if job.shapes:
        network.reshape(job.shapes)
    config = {
        "INFERENCE_PRECISION_HINT": "f32",  # it would choose bfloat16
        "INFERENCE_NUM_THREADS": job.threads or core.usable_cores(),
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.compile_model(network, "CPU", config).create_infer_request()
    return lambda: list(request.infer(inputs, share_inputs=True, share_outputs=True).values())


ENGINES = {
    "tvm": Engine("stock TVM", _stock_tvm, ("onnx", "torch", "relax")),
    "onnxruntime": Engine("ONNX Runtime", _onnxruntime, ("onnx",)),
    "openvino": Engine("OpenVINO", _openvino, ("onnx",)),
}
