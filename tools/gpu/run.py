"""Runs the tests and the benchmark that export.py has put beside this file.

It needs TVM's runtime and NumPy. PyTorch and compute-sanitizer are used if they are installed.
"""

import argparse
import ctypes
import importlib
import importlib.util
import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - gives NumPy bfloat16
import numpy as np
import tvm
from tvm.runtime.vm import VirtualMachine

FOLDER = Path(__file__).parent
Entry = dict[str, Any]


def load_runtime(part: str) -> None:
    """TVM loads these parts of its runtime by itself only if its compiler is installed too."""
    ctypes.CDLL(str(Path(tvm.__file__).parent / "lib" / f"libtvm_runtime_{part}.so"))


def load(library: str, entry: Entry, device: Any) -> Callable[[], Any]:
    """Return a call of a library's `main` on an entry's inputs, which waits for the result."""

    @tvm.register_global_func("tvm_callback_cuda_compile", override=True)
    def precompiled(_source: str) -> bytearray:
        return bytearray((FOLDER / f"{library}.cubin").read_bytes())

    main = VirtualMachine(tvm.runtime.load_module(str(FOLDER / f"{library}.so")), device)["main"]
    arrays = np.load(FOLDER / f"{entry['name']}.npz")
    tensors = [
        tvm.runtime.tensor(arrays[f"input{n}"].view(dtype).reshape(shape), device)
        for n, (shape, dtype) in enumerate(entry["inputs"])
    ]

    def call() -> Any:
        result = main(*tensors)
        device.sync()
        return result

    return call


def is_right(call: Callable[[], Any], entry: Entry) -> bool:
    """Call twice, since a CUDA graph is first replayed on the second call."""
    arrays = np.load(FOLDER / f"{entry['name']}.npz")
    for result in (call(), call()):
        outputs = [result] if isinstance(result, tvm.runtime.Tensor) else result
        for n in range(entry["outputs"]):
            wanted, allowed = arrays[f"expected{n}"], arrays[f"allowed{n}"]
            got = outputs[n].numpy().astype(wanted.dtype)
            if got.shape != wanted.shape:
                return False
            right = (got == wanted) | ((got != got) & (wanted != wanted)) | np.isinf(allowed)
            if wanted.dtype.kind == "f":
                with np.errstate(invalid="ignore"):
                    right |= np.abs(got - wanted) <= allowed
            if not right.all():
                return False
    return True


def run_tests(tests: list[Entry], device: Any) -> bool:
    failed = 0
    for entry in tests:
        try:
            failure = (
                None if is_right(load(entry["name"], entry, device), entry) else "wrong values"
            )
        except (RuntimeError, ValueError, IndexError) as error:
            failure = str(error)[:300]
        if failure:
            failed += 1
            print(f"{entry['name']}: {failure}", flush=True)
    print(f"{len(tests) - failed} tests passed, {failed} failed", flush=True)
    return not failed


def run_sanitizers() -> bool:
    if shutil.which("compute-sanitizer") is None:
        print("compute-sanitizer is not on PATH, so it was not run")
        return True
    passed = True
    for tool in ("memcheck", "racecheck", "synccheck"):
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        done = subprocess.run([*command, sys.executable, __file__, "--only-tests"], check=False)
        print(f"compute-sanitizer {tool}: {'failed' if done.returncode else 'passed'}", flush=True)
        passed &= not done.returncode
    return passed


def torch_calls(path: Path, device: str) -> dict[str, Callable[[], Any]]:
    if not path.exists() or importlib.util.find_spec("torch") is None:
        return {}
    torch, passes = importlib.import_module("torch"), importlib.import_module("torch.export.passes")
    torch.backends.cudnn.allow_tf32 = False  # float32, as for the others
    torch.compiler.reset()
    program = passes.move_to_device_pass(torch.export.load(path), device)
    tensors, eager = [x.to(device) for x in program.example_inputs[0]], program.module()

    def call_of(module: Any) -> Callable[[], Any]:
        def call() -> None:
            with torch.no_grad():
                module(*tensors)
            torch.get_device_module(device).synchronize()

        return call

    return {"PyTorch eager": call_of(eager), "torch.compile": call_of(torch.compile(eager))}


def median_seconds(call: Callable[[], Any], budget: float) -> float:
    for _ in range(2):
        call()
    times: list[float] = []
    while not times or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def run_benchmark(models: list[Entry], device: Any, budget: float) -> bool:
    """Inputs and outputs stay on the device. An engine that gives wrong values gets no time."""
    engines = ["tvmx", "tvmx with graphs", "stock TVM", "PyTorch eager", "torch.compile"]
    print(f"| model, ms | {' | '.join(engines)} |\n|{' --- |' * (len(engines) + 1)}")
    rows, passed = [], True
    for entry in models:
        calls = {engine: load(name, entry, device) for engine, name in entry["libraries"].items()}
        cells = {engine: "wrong" for engine, call in calls.items() if not is_right(call, entry)}
        passed &= set(cells) <= {"stock TVM"}
        calls |= torch_calls(FOLDER / f"{entry['name']}.pt2", device.type)
        rows.append(
            {e: median_seconds(call, budget) for e, call in calls.items() if e not in cells}
        )
        cells |= {engine: f"{seconds * 1e3:.3f}" for engine, seconds in rows[-1].items()}
        print(
            "|", " | ".join([entry["name"], *(cells.get(e, "-") for e in engines)]), "|", flush=True
        )
    for ours in engines[:2]:
        for other in engines[2:]:
            if ratios := [row[other] / row[ours] for row in rows if ours in row and other in row]:
                mean = statistics.geometric_mean(ratios)
                print(f"{ours}: {mean:.2f} times {other} (geometric mean of {len(ratios)})")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only-tests", action="store_true", help="no sanitizer and no benchmark")
    parser.add_argument("--seconds", type=float, default=1, help="of calls for each timing")
    options = parser.parse_args()
    manifest = json.loads((FOLDER / "manifest.json").read_text())
    arch = manifest["arch"]
    try:
        load_runtime("cuda" if arch else "extra")
    except OSError as error:
        parser.error(f"TVM's runtime for this folder cannot be loaded: {error}")
    device = tvm.cuda() if arch else tvm.cpu()
    if not device.exist:
        parser.error(f"this folder is for a CUDA device of {arch}, and there is none")
    print(f"on {device.device_name}, built for {arch}" if arch else "on the CPU")
    passed = run_tests(manifest["tests"], device)
    if arch and not options.only_tests:
        passed &= run_sanitizers()
    if manifest["models"] and not options.only_tests:
        passed &= run_benchmark(manifest["models"], device, options.seconds)
    return int(not passed)


if __name__ == "__main__":
    raise SystemExit(main())
