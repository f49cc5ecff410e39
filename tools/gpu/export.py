"""Writes a folder of tests and benchmarks that a GPU machine runs with TVM's runtime alone.

    python tools/gpu/export.py FOLDER --arch sm_90 --models models/resnet50.onnx ...
    python FOLDER/run.py                    # on the GPU machine

Without --arch, the same folder is built for this CPU, to try the two steps out.
"""

import argparse
import importlib
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax
from workloads import (
    cases,
    cubins,
    imported,
    named_inputs,
    random_program,
    reference_output,
    repeating,
    with_repeating_weights,
)

import tvmx
from tvmx.cuda import cutlass
from tvmx.target import CUDA_GRAPHS, resolve_target

MODEL_TOLERANCE = 1e-4  # as a share of the largest output


@dataclass
class Exporter:
    folder: Path
    arch: str | None
    repeat_weights: bool = False
    entries: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    def target(self, libs: tuple[str, ...] = ()) -> tvm.target.Target:
        on_gpu = {"kind": "cuda", "arch": self.arch, "libs": list(libs)}
        return resolve_target(on_gpu if self.arch else "llvm")

    def library(self, name: str, executable: tvm.runtime.Executable) -> str:
        """Save a build. Its CUDA source gets a cubin beside it, compiled as TVM would."""
        executable.export_library(str(self.folder / f"{name}.so"))
        for source in cubins.cuda_sources(executable.mod):
            (self.folder / f"{name}.cubin").write_bytes(cubins.compile_source(source, self.arch)[0])
        return name

    def add(self, kind: str, name: str, inputs: list[Any], outputs: list[Any], **more: Any) -> None:
        """Each output is a pair: what it should be, and by how much each element may differ."""
        arrays = {f"input{n}": np.frombuffer(x.tobytes(), "uint8") for n, x in enumerate(inputs)}
        for n, (expected, allowed) in enumerate(outputs):
            is_float = "float" in str(expected.dtype)
            arrays[f"expected{n}"] = expected.astype("float64") if is_float else expected
            arrays[f"allowed{n}"] = np.asarray(allowed)
        np.savez(self.folder / f"{name}.npz", **arrays)
        types = [[list(x.shape), str(x.dtype)] for x in inputs]
        entry = {"name": name, "inputs": types, "outputs": len(outputs), **more}
        self.entries.setdefault(kind, []).append(entry)
        print(f"exported {name}", flush=True)

    def add_case(self, name: str, case: Any, mod: tvm.IRModule) -> None:
        self.library(name, tvmx.build(mod, self.target(case.libs)))
        self.add("tests", name, case.inputs(), [(case.expected(), case.allowed_error())])

    def add_program(self, number: int) -> None:
        mod, inputs, outputs = random_program(number).finish()
        if "programs.reversed" in mod.script():
            return  # it calls a Python function of the test suite
        name = self.library(f"program{number}", tvmx.build(mod, self.target()))
        self.add(
            "tests", name, inputs, [(x.array, x.spread() if x.shadows else 0) for x in outputs]
        )

    def add_model(self, path: Path, with_torch: bool) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self._add_model(
                with_repeating_weights(path, Path(folder)) if self.repeat_weights else path
            )
        if with_torch:
            self._save_torch_program(path.stem)

    def _add_model(self, path: Path) -> None:
        (mod, inputs), name, wanted = imported(path), path.stem, reference_output(path)
        builds = {"tvmx": tvmx.build(mod, self.target())}
        if self.arch:
            builds["tvmx with graphs"] = tvmx.build(mod, self.target((CUDA_GRAPHS,)))
        libraries = {
            engine: self.library(f"{name}.{n}", built)
            for n, (engine, built) in enumerate(builds.items())
        }
        try:
            libraries["stock TVM"] = self.library(f"{name}.stock", self._stock_build(path))
        except Exception as error:  # noqa: BLE001 - it fails in many ways; the table shows the gap
            print(f"stock TVM cannot build {name}: {str(error)[-200:]}")
        outputs = [(wanted, MODEL_TOLERANCE * np.abs(wanted).max())]
        self.add("models", name, inputs, outputs, libraries=libraries)

    def _stock_build(self, path: Path) -> tvm.runtime.Executable:
        proto = importlib.import_module("onnx").load(path)
        shapes = {name: list(array.shape) for name, array in named_inputs(path).items()}
        mod = importlib.import_module("tvm.relax.frontend.onnx").from_onnx(proto, shapes)
        limits = {"max_threads_per_block": 1024, "max_shared_memory_per_block": 48 * 1024}
        target = tvm.target.Target({**self.target().export(), **(limits if self.arch else {})})
        return relax.build(mod, target, relax_pipeline=relax.get_default_pipeline(target))

    def _save_torch_program(self, name: str) -> None:
        sys.path.append(str(Path(__file__).parents[1] / "benchmark"))
        torch, zoo = importlib.import_module("torch"), importlib.import_module("zoo")
        entry = getattr(zoo, name)()
        with torch.no_grad():
            for weights in entry.network.parameters() if self.repeat_weights else ():
                weights.copy_(torch.from_numpy(repeating(weights.numpy())))
            program = torch.export.export(entry.network.eval(), tuple(entry.inputs.values()))
        torch.export.save(program, self.folder / f"{name}.pt2")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arch", help="the GPU's, such as sm_90")
    parser.add_argument("--cases", nargs="*", choices=list(cases.CASES), metavar="NAME")
    parser.add_argument("--programs", type=int, default=100, help="how many random ones")
    parser.add_argument(
        "--models",
        nargs="*",
        type=Path,
        default=[],
        help="as tools/benchmark/models.py writes them",
    )
    parser.add_argument(
        "--no-torch", action="store_true", help="leave PyTorch out of the benchmark"
    )
    parser.add_argument(
        "--repeat-weights",
        action="store_true",
        help="replace the models' weights by a repeated sample, so that the folder compresses well",
    )
    options = parser.parse_args()
    if options.arch and cubins.NVCC is None:
        parser.error(cubins.NO_NVCC)
    # Keeps TVM from compiling the source itself, on a machine that has a GPU.
    os.environ["TVM_COMPILE_FORCE_FALLBACK"] = "1"
    options.folder.mkdir(parents=True, exist_ok=True)
    exporter = Exporter(options.folder, options.arch, options.repeat_weights)
    for name in cases.CASES if options.cases is None else options.cases:
        exporter.add_case(name, cases.CASES[name], cases.CASES[name].module())
    if options.arch and options.cases is None:
        for name, case in cases.LIBRARY_CASES.items():
            exporter.add_case(name, case, cutlass.partition(case.module()))
    for number in range(options.programs):
        exporter.add_program(number)
    for path in options.models:
        exporter.add_model(path, not options.no_torch)
    manifest = {"arch": options.arch, "tests": [], "models": [], **exporter.entries}
    (options.folder / "manifest.json").write_text(json.dumps(manifest))
    shutil.copy(Path(__file__).with_name("run.py"), options.folder)


if __name__ == "__main__":
    main()
