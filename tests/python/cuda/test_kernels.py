"""Each template and rule gives NumPy's values in the emulator, and compiles with nvcc."""

import dataclasses
import random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings, strategies
from tvm.relax import op

import tvmx
from gpu_cases import BFLOAT, CASES, CORES, HALF, TF32, Case
from programs import Program
from tvmx.cuda import gemm
from tvmx.cuda.tile_choice import Plan, tiles_for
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


@pytest.mark.parametrize("number", range(15))
def test_any_tile_takes_ragged_and_transposed_operands(number, monkeypatch):
    chance = random.Random(number)
    options = [
        {},
        {},
        {"libs": CORES, **HALF},
        {"libs": CORES, **BFLOAT},
        {"libs": TF32, "tolerance": 1e-3},
    ][number % 5]

    def choose_any(b, product):
        tiles = tiles_for(b, product, b.gpu.shared_bytes)
        return Plan(chance.choice(tiles), parts=chance.randint(1, 2), cycles=0)

    monkeypatch.setattr(gemm, "plan_product", choose_any)
    rows, depth, columns = (chance.choice([n, n + 3]) for n in (72, 136, 104))
    orders = [chance.choice([(0, 1), (1, 0)]) for _ in range(2)]
    shapes = [
        [shape[d] for d in order]
        for shape, order in zip([(rows, depth), (depth, columns)], orders, strict=True)
    ]

    def body(*xs):
        return op.matmul(*map(op.permute_dims, xs, orders))

    check(
        Case("gemm", body, lambda *xs: np.matmul(*map(np.transpose, xs, orders)), shapes, **options)
    )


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
