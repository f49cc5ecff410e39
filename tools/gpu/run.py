"""Runs the tests and the benchmark that export.py has put beside this file.

It needs TVM's runtime and NumPy. PyTorch and compute-sanitizer are used if they are installed.
"""

import argparse
import ctypes
import importlib
import importlib.util
import json
import multiprocessing
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - gives NumPy bfloat16
import numpy as np
import tvm
from tvm.runtime.vm import VirtualMachine

FOLDER = Path(__file__).parent
STEPS = ("tests", "sanitizers", "benchmark", "profile")
ENGINES = (
    "tvmx",
    "tvmx with graphs",
    "stock TVM",
    "PyTorch eager",
    "torch.compile",
    "torch.compile with graphs",
)
WARM_UP_CALLS, PROFILED_CALLS = 4, 10
Entry = dict[str, Any]
Call = Callable[[], Any]

_prepared: dict[str, Call] = {}


def load(library: str, entry: Entry, device: Any) -> Call:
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


def is_right(call: Call, entry: Entry) -> bool:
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
    options = ["--error-exitcode", "1", sys.executable, __file__, "tests"]
    runs = {
        tool: subprocess.Popen(["compute-sanitizer", "--tool", tool, *options])
        for tool in ("memcheck", "racecheck", "synccheck")
    }
    for tool, run in runs.items():
        print(f"compute-sanitizer {tool}: {'failed' if run.wait() else 'passed'}", flush=True)
    return not any(run.returncode for run in runs.values())


def torch_calls(path: Path, device: str) -> dict[str, Call]:
    if not path.exists() or importlib.util.find_spec("torch") is None:
        return {}
    torch, passes = importlib.import_module("torch"), importlib.import_module("torch.export.passes")
    torch.backends.cudnn.allow_tf32 = False  # float32, as for the others
    torch.set_grad_enabled(False)
    program = passes.move_to_device_pass(torch.export.load(path), device)
    tensors, eager = [x.to(device) for x in program.example_inputs[0]], program.module()
    synchronize = torch.get_device_module(device).synchronize
    modules = {
        "PyTorch eager": eager,
        "torch.compile": torch.compile(eager),
        "torch.compile with graphs": torch.compile(eager, mode="reduce-overhead"),
    }
    return {engine: lambda m=m: (m(*tensors), synchronize()) for engine, m in modules.items()}


def prepare(entry: Entry, arch: str | None) -> list[str]:
    """Load and warm up a model's engines in this process. Return those that give wrong values."""
    device = find_device(arch)
    calls = {engine: load(name, entry, device) for engine, name in entry["libraries"].items()}
    wrong = [engine for engine, call in calls.items() if not is_right(call, entry)]
    calls |= torch_calls(FOLDER / f"{entry['name']}.pt2", device.type)
    _prepared.update({engine: call for engine, call in calls.items() if engine not in wrong})
    for call in [*_prepared.values()] * WARM_UP_CALLS:
        call()
    return wrong


def median_seconds(budget: float) -> dict[str, float]:
    """Time each engine that this process has prepared."""
    medians = {}
    for engine, call in _prepared.items():
        times, end = [], time.perf_counter() + budget
        while (start := time.perf_counter()) < end or not times:
            call()
            times.append(time.perf_counter() - start)
        medians[engine] = statistics.median(times)
    return medians


def run_benchmark(models: list[Entry], arch: str | None, budget: float) -> bool:
    """Inputs and outputs stay on the device. An engine that gives wrong values gets no time.

    Each model has a process. They compile at once, and are then timed one by one.
    """
    context = multiprocessing.get_context("spawn")
    workers = [ProcessPoolExecutor(1, context) for _ in models]
    jobs = [w.submit(prepare, entry, arch) for w, entry in zip(workers, models, strict=True)]
    wrong, rows = [job.result() for job in jobs], []
    print(f"| model, ms | {' | '.join(ENGINES)} |\n|{' --- |' * (len(ENGINES) + 1)}")
    for entry, worker, failed in zip(models, workers, wrong, strict=True):
        rows.append(worker.submit(median_seconds, budget).result())
        cells = dict.fromkeys(failed, "wrong") | {e: f"{s * 1e3:.3f}" for e, s in rows[-1].items()}
        print(f"| {entry['name']} | {' | '.join(cells.get(e, '-') for e in ENGINES)} |", flush=True)
    for other in ENGINES[1:]:
        if ratios := [row[other] / row["tvmx"] for row in rows if {"tvmx", other} <= set(row)]:
            mean = statistics.geometric_mean(ratios)
            print(f"tvmx: {mean:.2f} times {other} (geometric mean of {len(ratios)})")
    return all(set(failed) <= {"stock TVM"} for failed in wrong)


def run_profile(models: list[Entry], device: Any) -> None:
    """List each model's kernels by their time on the GPU, as PyTorch's profiler sees it."""
    profiler = importlib.import_module("torch.profiler")
    for entry in models:
        call = load(entry["libraries"]["tvmx"], entry, device)
        for _ in range(WARM_UP_CALLS):
            call()
        with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as trace:
            for _ in range(PROFILED_CALLS):
                call()
        print(f"{entry['name']}: microseconds in a call, launches, kernel")
        for event in sorted(trace.key_averages(), key=lambda event: -event.device_time_total):
            if spent := event.device_time_total / PROFILED_CALLS:
                print(f"{spent:9.1f} {event.count // PROFILED_CALLS:4} {event.key}")


def find_device(arch: str | None) -> Any:
    """TVM loads these parts of its runtime by itself only if its compiler is installed too."""
    part = "cuda" if arch else "extra"
    ctypes.CDLL(str(Path(tvm.__file__).parent / "lib" / f"libtvm_runtime_{part}.so"))
    return tvm.cuda() if arch else tvm.cpu()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "steps", nargs="*", help=f"of {', '.join(STEPS)}; by default, all but the last"
    )
    parser.add_argument("--seconds", type=float, default=1, help="of calls for each timing")
    options = parser.parse_args()
    steps = options.steps or STEPS[:-1]
    if unknown := set(steps) - set(STEPS):
        parser.error(f"{min(unknown)!r} is not a step; there are {', '.join(STEPS)}")
    manifest = json.loads((FOLDER / "manifest.json").read_text())
    arch, models = manifest["arch"], manifest["models"]
    try:
        device = find_device(arch)
    except OSError as error:
        parser.error(f"TVM's runtime for this folder cannot be loaded: {error}")
    if not device.exist:
        parser.error(f"this folder is for a CUDA device of {arch}, and there is none")
    print(f"on {device.device_name}, built for {arch}" if arch else "on the CPU", flush=True)
    passed = "tests" not in steps or run_tests(manifest["tests"], device)
    if arch and "sanitizers" in steps:
        passed &= run_sanitizers()
    if models and "benchmark" in steps:
        passed &= run_benchmark(models, arch, options.seconds)
    if "profile" in steps:
        run_profile(models, device)
    return int(not passed)


if __name__ == "__main__":
    raise SystemExit(main())
