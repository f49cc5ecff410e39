"""Repeated calls and builds leave nothing behind."""

import gc
import resource
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op

import tvmx
from executing import compiled, floats, module_of, symbolic

MIB = 2**20


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_memory_is_flat_over_calls():
    main = relax.VirtualMachine(
        tvmx.build(module_of(lambda x: op.nn.softmax(op.cumsum(x, 0)), symbolic("n", 16)), "llvm"),
        tvm.cpu(),
    )["main"]
    inputs = [tvm.runtime.tensor(floats(rows, 16)) for rows in (2, 64, 500)]

    def call(times):
        for n in range(times):
            main(inputs[n % len(inputs)])
        return resident_bytes()

    before = call(300)
    assert call(10_000) - before < MIB


def test_memory_is_flat_over_builds():
    def build(sizes):
        for size in sizes:
            bias = relax.const(np.ones(2**16 + size, "float32"))
            compiled(module_of(lambda x, bias=bias: x + bias, symbolic(2**16 + size)))
        return resident_bytes()

    before = build(range(20))
    assert build(range(20, 220)) - before < 8 * MIB
