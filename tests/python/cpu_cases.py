"""Checks CPU kernels against NumPy, on each instruction set that this machine has."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from tvm import relax, tirx

import tvmx
from executing import compiled, module_of

_FLAGS = Path("/proc/cpuinfo").read_text().split()
_CPUS = {"avx512f": "skylake-avx512", "avx2": "haswell", "sse2": "x86-64"}
TARGETS = [{"kind": "llvm", "mcpu": cpu} for flag, cpu in _CPUS.items() if flag in _FLAGS] or [
    "llvm"
]

on_every_isa = pytest.mark.parametrize("target", TARGETS, ids=str)


def quick(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking would compile hundreds of programs
        suppress_health_check=list(HealthCheck),
    )


def module_for(body, arrays, dynamic=()):
    """Every dimension whose extent is in `dynamic` becomes that extent's symbol."""
    symbols = {extent: tirx.Var(f"n{extent}", "int64") for extent in dynamic}
    shapes = ([symbols.get(extent, extent) for extent in x.shape] for x in arrays)
    return module_of(body, *map(relax.TensorType, shapes, (str(x.dtype) for x in arrays)))


def check(body, arrays, expected, target="llvm", dynamic=(), tolerance=1e-5):
    """Run a program, compare its result, and return its module."""
    mod = module_for(body, arrays, dynamic)
    result = compiled(mod, target=target)(*arrays)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-30)
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * scale)
    return mod


def methods(mod, target="llvm"):
    """How each kernel was generated, such as "gemm" or "row by row"."""
    return sorted(report.detail.split(":")[0] for report in tvmx.explain(mod, target))


def convolve(x, w, stride=1, padding=0, dilation=1, groups=1):
    """A channels-first convolution of any rank, in float64."""
    rank = x.ndim - 2
    padded = np.pad(x.astype("float64"), [(0, 0)] * 2 + [(padding, padding)] * rank)
    reach = [(size - 1) * dilation + 1 for size in w.shape[2:]]
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, range(2, x.ndim))
    windows = windows[
        (..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank)
    ]
    at, tap = "xyz"[:rank], "uvw"[:rank]
    pairs = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    with np.errstate(invalid="ignore"):
        return np.concatenate([np.einsum(f"ni{at}{tap},oi{tap}->no{at}", *p) for p in pairs], 1)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
