"""Random programs against NumPy. docs/numerics.md says how to make a longer run."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings, strategies

import tvmx
import without_avx512
from programs import Program

PROGRAMS = int(os.environ.get("TVMX_PROGRAMS", "40"))
SEED = int(os.environ.get("TVMX_SEED", "0"))

# For each instruction set: a CPU that has it, and its flag in /proc/cpuinfo.
TARGETS = {
    "avx512": ("skylake-avx512", "avx512vl"),
    "avx2": ("haswell", "avx2"),
    "baseline": ("x86-64", "sse2"),
}


@pytest.mark.parametrize("isa", TARGETS)
def test_programs_match_numpy(isa):
    mcpu, flag = TARGETS[isa]
    flags = Path("/proc/cpuinfo").read_text().split()
    if flag not in flags and (isa != "avx512" or "sse2" not in flags):
        pytest.skip(f"this CPU has no {flag}")
    build, count = (
        (tvmx.build, PROGRAMS) if flag in flags else (without_avx512.build, PROGRAMS // 2 or 1)
    )

    @seed(f"{isa} {SEED}")
    @settings(
        max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(strategies.randoms(use_true_random=False), strategies.integers(1, 8))
    def check(random, steps):
        program = Program(random)
        program.add_steps(steps)
        program.check(lambda mod: build(mod, {"kind": "llvm", "mcpu": mcpu}))

    check()
