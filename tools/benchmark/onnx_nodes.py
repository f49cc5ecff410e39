"""Counts how ONNX's backend node tests fare through TVM's importer and `tvmx.build`.

Tests of the `_expanded` forms are left out. If a model does not import, its trailing inputs (axes,
shapes and the like) are made constant, one more each time. Each test runs in a process of its own.
"""

import argparse
import collections
import contextlib
import fnmatch
import multiprocessing
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import tvm
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

import tvmx

OUTCOMES = ("right", "wrong", "fails to run", "fails to build", "does not import")
Build = Callable[[tvm.IRModule, str], Any]


def as_array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return list(map(as_array, value)) if isinstance(value, list) else np.asarray(value)


def flatten(value: Any) -> list[np.ndarray]:
    if isinstance(value, tvm.runtime.Tensor):
        return [value.numpy()]
    if isinstance(value, np.ndarray | int | float | tvm.runtime.ShapeTuple):
        return [np.asarray(value)]
    return [array for item in value for array in flatten(item)]


def import_model(model: onnx.ModelProto, inputs: list[Any]) -> tuple[tvm.IRModule, list[Any]]:
    """Return the module and the inputs that it still takes."""
    while len(inputs) > 1:
        with contextlib.suppress(Exception):  # the importer raises every kind
            return from_onnx(model), inputs
        name = model.graph.input.pop().name
        model.graph.initializer.append(numpy_helper.from_array(inputs[-1], name))
        inputs = inputs[:-1]
    return from_onnx(model), inputs


def compare(case: Any, actual: Any, expected: list[Any]) -> None:
    for got, want in zip(flatten(actual), flatten(expected), strict=True):
        if got.shape != want.shape:
            raise AssertionError(f"shape {got.shape}, not {want.shape}")
        # The tests' own tolerances are finer than a half float can hold.
        rtol = 2**-6 if want.dtype.itemsize == 2 and want.dtype.kind not in "iu" else case.rtol
        np.testing.assert_allclose(got.astype("float64"), want.astype("float64"), rtol, 1e-5)


def run_case(case: Any, build: Build, verbose: bool) -> None:
    """Exit with the index of the outcome."""
    outcome = "does not import"
    try:
        inputs, expected = (list(map(as_array, values)) for values in case.data_sets[0])
        with contextlib.redirect_stdout(None):
            mod, inputs = import_model(case.model, inputs)
        outcome = "fails to build"
        executable = build(mod, "llvm")
        outcome = "fails to run"
        main = relax.VirtualMachine(executable, tvm.cpu())["main"]
        actual = main(*map(tvm.runtime.tensor, inputs))
        outcome = "wrong"
        compare(case, actual, expected)
        outcome = "right"
    except Exception as error:  # noqa: BLE001 - counted, and shown on request
        if verbose and outcome != "does not import":
            print(f"{case.name} {outcome}: {' '.join(str(error).split())[:200]}", flush=True)
    sys.exit(OUTCOMES.index(outcome))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of tests, with wildcards")
    parser.add_argument("--stock", action="store_true", help="use relax.build instead")
    parser.add_argument("--verbose", action="store_true", help="say why each test fails")
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    counts: collections.Counter[str] = collections.Counter()
    for case in collect_testcases():
        if "_expanded" in case.name or not any(
            fnmatch.fnmatch(case.name, p) for p in args.patterns
        ):
            continue
        build = relax.build if args.stock else tvmx.build
        child = multiprocessing.get_context("fork").Process(
            target=run_case, args=(case, build, args.verbose)
        )
        child.start()
        child.join()
        crashed = child.exitcode is None or child.exitcode < 0
        if crashed:
            print(f"{case.name} crashes", flush=True)
        counts["crashes" if crashed else OUTCOMES[child.exitcode or 0]] += 1
    summary = ", ".join(f"{counts[outcome]} {outcome}" for outcome in (*OUTCOMES, "crashes"))
    print(f"{counts.total()} tests: {summary}")
    return int(counts["crashes"] > 0)


if __name__ == "__main__":
    sys.exit(main())
