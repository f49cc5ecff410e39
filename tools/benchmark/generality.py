"""Times what the model benchmark does not show: symbolic shapes, weights as arguments, and AVX2.

    python tools/benchmark/generality.py symbolic models/minilm_xenova.onnx
    python tools/benchmark/generality.py arguments models/resnet50.onnx models/minilm.onnx
    python tools/benchmark/generality.py peak

The two sides of a comparison take turns call by call, so they see the same machine.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax, tirx
from tvm.relax.frontend.onnx import from_onnx

import tvmx
from tvmx.cpu.builder import Builder
from tvmx.cpu.vectors import Lanes, store
from tvmx.kernel.builder import flat_buffer
from tvmx.target import describe_cpu, resolve_target

LENGTHS = (7, 128, 384)
SIDE = 1536  # of the large matmul
STEPS, CHAINS = 1_000_000, 12  # of the loop that measures the peak


def in_turns(*calls: Callable[[], Any], seconds: float = 2.0) -> list[float]:
    """The median seconds of each call."""
    times: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for call, samples in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples) for samples in times]


def runner(mod: tvm.IRModule, *arrays: Any, target: Any = "llvm") -> Callable[[], Any]:
    main = relax.VirtualMachine(tvmx.build(mod, target), tvm.cpu())["main"]
    return partial(main, *map(tvm.runtime.tensor, arrays))


def symbolic(path: Path) -> None:
    """One build for every length, against a build for each. The inputs are [batch, length]."""
    dynamic = tvmx.compile(path, cache=False)
    for length in LENGTHS:
        inputs = {spec.name: np.ones((1, length), spec.dtype) for spec in dynamic.inputs}
        static = tvmx.compile(path, shapes=dict.fromkeys(inputs, (1, length)), cache=False)
        fixed, free = in_turns(partial(static, **inputs), partial(dynamic, **inputs))
        print(
            f"length {length}: static {fixed * 1e3:.2f} ms, symbolic {free / fixed:.2f} times that"
        )


def arguments(path: Path) -> None:
    proto = onnx.load(path)
    saved = np.load(path.with_suffix(".npz"))
    inputs = [saved[value.name] for value in proto.graph.input]
    mod, weights = relax.frontend.detach_params(from_onnx(proto, keep_params_in_input=True))
    passed = runner(mod, *inputs, *(weight.numpy() for weight in weights["main"]))
    fixed, free = in_turns(runner(from_onnx(proto), *inputs), passed)
    print(f"{path.stem}: constants {fixed * 1e3:.2f} ms, arguments {free / fixed:.2f} times that")


def multiply_adds(target: tvm.target.Target) -> tuple[Callable[[], Any], float]:
    """A loop of nothing but independent multiply-adds on every core, and its flops."""
    b = Builder(cpu := describe_cpu(target))
    lanes, out = Lanes(cpu.lanes()), flat_buffer(cpu.cores * CHAINS * cpu.lanes(), "float32", "out")
    with b.share(cpu.cores, work=STEPS) as (first, count), b.loop(count, first) as core:
        factor = b.let(lanes.spread(out[0]))
        sums = b.registers(CHAINS, lanes.of("float32"))
        for chain in range(CHAINS):
            b.assign(sums, chain, lanes.spread(tirx.const(chain + 1, "float32")))
        with b.loop(STEPS):
            for chain in range(CHAINS):
                b.assign(sums, chain, sums[chain] * factor + factor)
        for chain in range(CHAINS):
            store(b, out, (core * CHAINS + chain) * lanes.count, sums[chain], lanes)
    kernel = tirx.build(tirx.PrimFunc([out], b.finish()).with_attr("global_symbol", "main"), target)
    zeros = tvm.runtime.tensor(np.zeros(int(out.ty.shape[0]), "float32"))
    return partial(kernel, zeros), 2.0 * STEPS * CHAINS * lanes.count * cpu.cores


def peak() -> None:
    square = np.random.default_rng(0).standard_normal((SIDE, SIDE), "float32")
    x, builder = relax.Var("x", relax.TensorType(square.shape, "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(relax.op.matmul(x, relax.const(square)))
    targets = map(resolve_target, ({"kind": "llvm", "mcpu": "haswell"}, "llvm"))
    # On a CPU with nothing wider than AVX2, its own target replaces the other.
    for name, target in {describe_cpu(target).isa.name: target for target in targets}.items():
        loop, flops = multiply_adds(target)
        product, ideal = in_turns(runner(builder.get(), square, target=target), loop)
        rate, best = 2 * SIDE**3 / product / 1e9, flops / ideal / 1e9
        print(f"{name}: {rate:.0f} GFLOP/s, {rate / best:.0%} of its peak of {best:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["symbolic", "arguments", "peak"])
    parser.add_argument("models", nargs="*", type=Path)
    options = parser.parse_args()
    if options.what == "peak":
        peak()
    for path in options.models:
        (symbolic if options.what == "symbolic" else arguments)(path)


if __name__ == "__main__":
    main()
