"""Compiles generated CUDA source with nvcc, and reads what each kernel uses."""

import re
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tvmx.cuda.cutlass_library import find_nvcc

ARCHITECTURES = ("sm_80", "sm_90")
KERNELS_START = 'extern "C" __global__'
NVCC = find_nvcc()
NO_NVCC = "there is no nvcc on PATH or in /usr/local/cuda/bin"
# What TVM passes, as far as it changes the code.
TVM_OPTIONS = ("-O3", "--use_fast_math", "--ptxas-options=-v,--register-usage-level=10")

_USAGE = re.compile(
    r"properties for (\w+)\n\s*\d+ bytes stack frame, (\d+) bytes spill stores.*\n.*Used (\d+)"
)


@dataclass(frozen=True)
class Kernel:
    name: str
    spilled_bytes: int
    registers: int


def cuda_sources(module):
    """The CUDA source in a runtime module and its imports."""
    own = [module.inspect_source("cuda")] if module.kind == "cuda" else []
    return own + [source for child in module.imports for source in cuda_sources(child)]


def compile_source(source, arch, form="cubin", options=TVM_OPTIONS):
    """Return what nvcc writes, and the kernels that it reports on."""
    with tempfile.TemporaryDirectory() as folder:
        code, result = Path(folder, "kernels.cu"), Path(folder, "result")
        code.write_text(source)
        command = [NVCC, f"--{form}", f"-arch={arch}", "-w", *options, "-o", result, code]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"nvcc rejects the kernels for {arch}:\n{done.stderr[:3000]}")
        usage = _USAGE.findall(done.stderr)
        return result.read_bytes(), [Kernel(name, *map(int, rest)) for name, *rest in usage]


def compile_all(sources, *archs):
    """Compile many sources in a few calls, since nvcc is slow to start. Return their kernels.

    Several architectures share the PTX of the first, which is quicker again.
    """
    virtual, options = archs[0].replace("sm", "compute"), [*TVM_OPTIONS, f"-code={','.join(archs)}"]
    kernels = []
    for batch in batches(sources):
        _, compiled = compile_source(batch, virtual, "fatbin", options)
        # Each has a declaration and a definition.
        assert 2 * len(compiled) == len(archs) * batch.count(KERNELS_START)
        kernels += compiled
    return kernels


def batches(sources):
    """Join the sources that use the same narrow float types, with their kernels renamed apart."""
    heads, bodies = defaultdict(dict), defaultdict(list)
    for number, source in enumerate(sources):
        start = source.index(KERNELS_START)
        # The helpers that kernels call follow the headers.
        split = source.rindex("#endif", 0, start)
        header, helpers = source[:split], source[split + len("#endif") : start]
        header = header.replace(_CONSTANTS, "")
        heads[header] |= dict.fromkeys(re.split(r"(?m)^(?=extern|__device__)", helpers))
        bodies[header].append(
            re.sub(r"(\w+_kernel(?:_\d+)?)\(", rf"\1_of_{number}(", source[start:])
        )
    return [
        "\n".join([f"{header}#endif", _CONSTANTS, *heads[header], *bodies[header]])
        for header in bodies
    ]


_CONSTANTS = "\n#include <math_constants.h>\n"
