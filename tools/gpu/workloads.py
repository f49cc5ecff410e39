"""The programs and models that the GPU tools work on. The programs are the test suite's."""

import importlib
import random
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


def reference_output(path: Path) -> np.ndarray:
    return _session(path).run(None, named_inputs(path))[0]


def _session(path: Path) -> Any:
    return importlib.import_module("onnxruntime").InferenceSession(path)
