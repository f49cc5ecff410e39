"""Checks CUDA builds with no GPU: runs their source in the emulator, and compiles it with nvcc.

python tools/gpu/check.py programs --count 1000
python tools/gpu/check.py models MODEL.onnx...      # each with its inputs in MODEL.npz
"""

import argparse
import contextlib
import io
import re
from collections import Counter
from pathlib import Path

import numpy as np
import tvm
from workloads import cubins, emulator, imported, random_program, reference_output

import tvmx

TOLERANCE = 1e-4  # as a share of the largest output
BATCH = 100  # programs for each round of nvcc


def check_programs(count: int, seed: int) -> bool:
    failed, kernels = 0, Counter[str]()
    for number in range(seed, seed + count):
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # a failure prints the whole program
                random_program(number).check(_build_for_emulator, emulator.DEVICE)
        except (AssertionError, RuntimeError) as error:
            failed += 1
            print(f"program {number}: {error}", flush=True)
        if (done := number - seed + 1) % BATCH == 0 or done == count:
            for arch in cubins.ARCHITECTURES:
                kernels[arch] += len(cubins.compile_all(emulator.sources, arch))
            emulator.sources.clear()
            print(
                f"{done - failed} of {done} right; kernels in cubins: {dict(kernels)}", flush=True
            )
    return not failed


def _build_for_emulator(mod: tvm.IRModule) -> tvm.runtime.Executable:
    return tvmx.build(mod, emulator.target())


def check_model(path: Path, libs: list[str]) -> bool:
    mod, inputs = imported(path)
    target = emulator.target(libs=libs, checked=False)
    reports = tvmx.explain(mod, target)
    fallbacks = [report.name for report in reports if report.origin == "fallback"]
    products = [name for name in fallbacks if re.search("matmul|conv|attention", name)]
    got, wanted = emulator.compiled(mod, target)(*inputs), reference_output(path)
    error = np.abs((got[0] if isinstance(got, list) else got) - wanted).max() / np.abs(wanted).max()
    # Source for the oldest architecture suits the others.
    kernels = [
        k for a in cubins.ARCHITECTURES for k in cubins.compile_all(emulator.sources[-1:], a)
    ]
    spilled = sum(kernel.spilled_bytes for kernel in kernels)
    registers = max(kernel.registers for kernel in kernels)
    cells = [path.stem, len(reports), len(fallbacks), len(products), registers, spilled]
    print("|", " | ".join(map(str, cells)), f"| {error:.0e} |", flush=True)
    return not products and not spilled and error <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    programs, models = commands.add_parser("programs"), commands.add_parser("models")
    programs.add_argument("--count", type=int, default=1000)
    programs.add_argument("--seed", type=int, default=0, help="the number of the first program")
    models.add_argument("paths", nargs="+", type=Path)
    models.add_argument("--libs", nargs="*", default=[], help="paths to opt in to")
    options = parser.parse_args()
    if cubins.NVCC is None:
        parser.error(cubins.NO_NVCC)
    if options.command == "programs":
        return int(not check_programs(options.count, options.seed))
    columns = "model|kernels|fallbacks|products among them|most registers|spilled bytes|error"
    print(f"| {columns.replace('|', ' | ')} |\n|{' --- |' * 7}")
    passed = [check_model(path, options.libs) for path in options.paths]
    return int(not all(passed))


if __name__ == "__main__":
    raise SystemExit(main())
