"""Times one PyTorch network through each of tvmx's interfaces, as a multiple of `tvmx.build`.

python tools/benchmark/interfaces.py [MODEL...]

"dynamo" is `torch.compile` with a backend that only calls that same VM: the least for any backend.
"""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import torch
import tvm
import zoo
from tvm import relax

import tvmx
from tvmx.frontend.sources import import_model
from tvmx.target import resolve_target
from tvmx.torch_backend import backend

ROUNDS, SECONDS = 3, 0.3


def timers(entry: zoo.Entry, saved: Path) -> dict[str, Callable[[], float]]:
    network, tensors = entry.network.eval(), tuple(entry.inputs.values())
    arrays, target = [tensor.numpy() for tensor in tensors], resolve_target("llvm")
    program = torch.export.export(network, tensors)
    mod, model = import_model(program, None).mod, tvmx.compile(program, cache=False)
    model.save(saved)
    with tvmx.install():
        installed = relax.build(mod, target)

    def on_vm(executable: tvm.runtime.Executable) -> Callable[[], object]:
        main = relax.VirtualMachine(executable, tvm.cpu())["main"]
        return functools.partial(main, *map(tvm.runtime.tensor, arrays))

    built = on_vm(tvmx.build(mod, target))

    def bare_backend(graph: torch.fx.GraphModule, examples: list[object]) -> Callable[..., object]:
        results = graph(*examples)

        def run(*_: object) -> object:
            built()
            return results

        return run

    def command() -> float:
        options = ["bench", saved, "--json", f"--seconds={SECONDS}"]
        output = subprocess.check_output([sys.executable, "-m", "tvmx", *options])
        return json.loads(output)["engines"][0]["seconds"]

    return {
        "build": _timer(built),
        "pipeline": _timer(on_vm(relax.build(mod, target, relax_pipeline="tvmx"))),
        "install": _timer(on_vm(installed)),
        "compile": _timer(model, *arrays),
        "load": _timer(tvmx.load(saved), *arrays),
        "dynamo": _timer(torch.compile(network, backend=bare_backend), *tensors),
        "torch": _timer(torch.compile(network, backend=backend), *tensors),
        "command": command,
    }


def _timer(function: Callable[..., object], *args: object) -> Callable[[], float]:
    timer = timeit.Timer(functools.partial(function, *args))
    calls = max(int(SECONDS / min(timer.repeat(3, 1))), 3)
    return lambda: statistics.median(timer.repeat(calls, 1))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["mlp", "mobilenet_v1", "distilbert"])
    for name in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            each = timers(getattr(zoo, name)(), Path(folder) / "model.so")
            rounds = [{key: timer() for key, timer in each.items()} for _ in range(ROUNDS)]
        best = {key: min(times[key] for times in rounds) for key in each}
        ratios = ", ".join(f"{key} {seconds / best['build']:.2f}" for key, seconds in best.items())
        print(f"{name}, {best['build'] * 1e3:.3g} ms: {ratios}", flush=True)


if __name__ == "__main__":
    main()
