"""The engines under comparison, each in a process of its own, since idle thread pools spin."""

import functools
import importlib
import math
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Call = Callable[[], np.ndarray]

_call: Call  # of the engine in this process


def _tvmx(path: Path, inputs: Arrays, threads: int, precision: str = "float32") -> Call:
    tvmx = importlib.import_module("tvmx")
    model = tvmx.compile(path, threads=threads, precision=precision, cache=False)
    arrays = [inputs[spec.name] for spec in model.inputs]
    return lambda: model(*arrays)[0]


def _stock_tvm(path: Path, inputs: Arrays, threads: int) -> Call:
    os.environ["TVM_NUM_THREADS"] = str(threads)
    tvm, onnx = importlib.import_module("tvm"), importlib.import_module("onnx")
    proto = onnx.load(path)
    mod = importlib.import_module("tvm.relax.frontend.onnx").from_onnx(proto)
    main = tvm.relax.VirtualMachine(tvm.relax.build(mod, "llvm"), tvm.cpu())["main"]
    tensors = [tvm.runtime.tensor(inputs[value.name]) for value in proto.graph.input]
    return lambda: main(*tensors).numpy()


def _onnxruntime(path: Path, inputs: Arrays, threads: int) -> Call:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    if threads > 1:
        # Unpinned, its workers sometimes share a core. It numbers processors from 1.
        cpus = sorted(os.sched_getaffinity(0))[1:threads]
        pinned = ";".join(str(cpu + 1) for cpu in cpus)
        options.add_session_config_entry("session.intra_op_thread_affinities", pinned)
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)[0]


def _openvino(path: Path, inputs: Arrays, threads: int, precision: str = "f32") -> Call:
    core = importlib.import_module("openvino").Core()
    config = {
        "INFERENCE_PRECISION_HINT": precision,  # left alone, it would pick bfloat16
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(core.read_model(path), "CPU", config).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


ENGINES: dict[str, Callable[[Path, Arrays, int], Call]] = {
    "tvmx": _tvmx,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "stock": _stock_tvm,
    "tvmx.bfloat16": functools.partial(_tvmx, precision="bfloat16"),
    "openvino.bfloat16": functools.partial(_openvino, precision="bf16"),
}
_MODULES = {"stock": "tvm.relax.frontend.onnx"}


class Contestant:
    """One engine, which holds one model at a time."""

    def __init__(self, engine: str, threads: int) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._engine, self._threads = engine, threads

    def load(self, path: Path, inputs: Arrays) -> float:
        """Return the seconds from the file to a model that can be called."""
        return self._ask(_load, self._engine, path, inputs, self._threads)

    def output(self) -> np.ndarray:
        return self._ask(_output)

    def time(self, budget: float) -> float:
        """The median seconds of as many calls as fit the budget, and at least one."""
        return self._ask(_time, budget)

    def _ask(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._process.submit(function, *args).result()


def best_times(
    contestants: Mapping[str, Contestant], rounds: int, seconds: float
) -> dict[str, float]:
    """The contestants take turns of so many seconds, and each keeps its best."""
    best = dict.fromkeys(contestants, math.inf)
    for _ in range(rounds):
        for engine, contestant in contestants.items():
            if math.isinf(best[engine]) or best[engine] < 2 * seconds:  # else one call is enough
                time.sleep(seconds / 2)  # for the last contestant's threads to stop spinning
                best[engine] = min(best[engine], contestant.time(seconds))
    return best


def _load(engine: str, path: Path, inputs: Arrays, threads: int) -> float:
    global _call  # noqa: PLW0603 - the process exists to hold it
    importlib.import_module(_MODULES.get(engine, engine.partition(".")[0]))
    start = time.perf_counter()
    _call = ENGINES[engine](path, inputs, threads)
    return time.perf_counter() - start


def _output() -> np.ndarray:
    return np.array(_call())


def _time(budget: float) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        _call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
