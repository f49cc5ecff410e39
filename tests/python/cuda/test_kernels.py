"""Each template and rule gives NumPy's values in the emulator, and compiles with nvcc."""

import dataclasses

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings, strategies

import tvmx
from gpu_cases import CASES, CORES, HALF, matmul
from programs import Program
from tvmx.cuda import gemm
from tvmx.cuda.tiles import SHAPES
from without_gpu import cubins, emulator

needs_nvcc = pytest.mark.skipif(cubins.NVCC is None, reason=cubins.NO_NVCC)


def check(case, **limits):
    if emulator.HAS_CUDA_RUNTIME and "tvmx.cuda_graphs" in case.libs:
        pytest.skip("the runtime's own graphs need a real device")
    mod, target = case.module(), emulator.target(libs=case.libs, **limits)
    reports = list(map(str, tvmx.explain(mod, target)))
    assert any(case.report in report for report in reports), reports
    assert not any("raised" in report or "rejected" in report for report in reports), reports
    function = emulator.compiled(mod, target)
    for _ in range(2 if "tvmx.cuda_graphs" in case.libs else 1):
        got = function(*case.inputs()).astype("float64")
        np.testing.assert_allclose(got, case.expected(), rtol=0, atol=case.allowed_error())


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    check(CASES[name])


# The cases above take the smallest tile. On tensor cores, warps lie one way in a tall one.
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        *((shape, {}) for shape in SHAPES[:-1]),
        *((shape, {"libs": CORES, **HALF}) for shape in [(128, 128), (128, 32)]),
    ],
)
def test_tiles(shape, options, monkeypatch):
    monkeypatch.setattr(gemm, "SHAPES", [shape])
    rows, columns = shape
    check(matmul(f"tile {rows}x{columns}", (rows + 3, 40), (40, columns - 8), **options))


def test_small_blocks_and_little_shared_memory():
    case = dataclasses.replace(CASES["attention"], report="reduction")
    check(case, max_threads_per_block=48, max_shared_memory_per_block=1024)


def test_random_programs():
    @seed(0)
    @settings(max_examples=4, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(strategies.randoms(use_true_random=True), strategies.integers(2, 8))
    def check_program(chance, steps):
        program = Program(chance)
        program.add_steps(steps)
        program.check(lambda mod: tvmx.build(mod, emulator.target()), emulator.DEVICE)

    check_program()


@needs_nvcc
def test_every_kernel_above_compiles_without_spills():
    if not emulator.sources:  # the test was picked alone
        for case in CASES.values():
            tvmx.build(case.module(), emulator.target(libs=case.libs))
    kernels = cubins.compile_all(emulator.sources, *cubins.ARCHITECTURES)
    assert kernels
    assert [kernel for kernel in kernels if kernel.spilled_bytes] == []
