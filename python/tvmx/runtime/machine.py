"""Whether this machine can run code that was built for some CPU."""

import functools
import platform
from collections.abc import Iterable
from pathlib import Path

# The features that a model may need: LLVM's name, and Linux's.
FEATURES = {
    "x86_64": {
        **{name: name for name in ("ssse3", "avx", "avx2", "fma", "f16c", "bmi2", "gfni")},
        **{f"avx512{name}": f"avx512{name}" for name in ("f", "bw", "cd", "dq", "vl", "vbmi")},
        **{f"avx512{name}": f"avx512_{name}" for name in ("vnni", "vbmi2", "bf16", "fp16")},
        "sse4.1": "sse4_1",
        "sse4.2": "sse4_2",
        "sse4a": "sse4a",
        "fma4": "fma4",
        "xop": "xop",
    },
    "aarch64": {
        **{name: name for name in ("sve", "sve2", "i8mm", "bf16")},
        "neon": "asimd",
        "dotprod": "asimddp",
        "fullfp16": "asimdhp",
        "lse": "atomics",
    },
}


def architecture_of(triple: str) -> str:
    name = triple.partition("-")[0]
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)


def obstacle(architecture: str, features: Iterable[str]) -> str | None:
    """Say why such code cannot run here, or return None if it can."""
    if architecture != platform.machine():
        return f"it was built for {architecture}, and this machine is {platform.machine()}"
    flags, known = _cpu_flags(), FEATURES.get(architecture, {})
    if flags and (missing := [name for name in features if known.get(name, name) not in flags]):
        return f"it was built for a CPU with {', '.join(missing)}, which this one lacks"
    return None


@functools.cache
def _cpu_flags() -> frozenset[str]:
    cpuinfo = Path("/proc/cpuinfo")
    return frozenset(cpuinfo.read_text().split() if cpuinfo.exists() else ())
