"""The programs and models that the GPU tools work on. The programs are the test suite's."""

import importlib
import random
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from tvm import IRModule

from tvmx.frontend.sources import import_model

sys.path.append(str(Path(__file__).parents[2] / "tests" / "python"))

cases = importlib.import_module("gpu_cases")
cubins = importlib.import_module("without_gpu.cubins")
emulator = importlib.import_module("without_gpu.emulator")

# A prime, so that a walk along any axis meets every value.
PERIOD = 1021


def random_program(number: int) -> Any:
    chance = random.Random(number)
    program = importlib.import_module("programs").Program(chance)
    program.add_steps(chance.randint(1, 8))
    return program


def named_inputs(path: Path) -> dict[str, np.ndarray]:
    """A model's inputs in order, from the .npz file beside it."""
    arrays, model = np.load(path.with_suffix(".npz")), _session(path)
    return {value.name: arrays[value.name] for value in model.get_inputs()}


def imported(path: Path) -> tuple[IRModule, list[np.ndarray]]:
    inputs = named_inputs(path)
    mod = import_model(path, {name: array.shape for name, array in inputs.items()}).mod
    return mod, list(inputs.values())


def repeating(weights: np.ndarray) -> np.ndarray:
    """Weights of the same spread that repeat a short sample, so they compress in any layout."""
    if weights.dtype.kind != "f" or weights.size < 8 * PERIOD:
        return weights
    sample = np.random.default_rng(0).choice(weights.ravel(), PERIOD)
    return np.resize(sample - sample.mean(), weights.shape)


def with_repeating_weights(path: Path, folder: Path) -> Path:
    """Write such a copy of a model, with its inputs beside it."""
    onnx = importlib.import_module("onnx")
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        weights = repeating(onnx.numpy_helper.to_array(tensor))
        tensor.CopyFrom(onnx.numpy_helper.from_array(weights, tensor.name))
    onnx.save(model, folder / path.name)
    shutil.copy(path.with_suffix(".npz"), folder)
    return folder / path.name


def reference_output(path: Path) -> np.ndarray:
    return _session(path).run(None, named_inputs(path))[0]


def _session(path: Path) -> Any:
    return importlib.import_module("onnxruntime").InferenceSession(path)
