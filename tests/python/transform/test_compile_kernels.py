from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import op

import tvmx
from executing import floats, module_of, type_of
from tvmx.transform import compile_kernels

X, W = floats(9, 20), floats(20, 20) / 4
EXPECTED = np.tanh(np.cumsum(X @ W, 1) @ W).sum(0)


def program():
    def body(x):
        hidden = op.cumsum(op.matmul(x, relax.const(W)), 1)
        return op.sum(op.tanh(op.matmul(hidden, relax.const(W))), 0)

    return module_of(body, type_of(X))


def assert_runs(module):
    result = relax.VirtualMachine(module, tvm.cpu())["main"](tvm.runtime.tensor(X))
    np.testing.assert_allclose(result.numpy(), EXPECTED, atol=1e-4)


@pytest.fixture
def three_shares(monkeypatch):
    monkeypatch.setattr(compile_kernels, "MIN_STATEMENTS", 1)
    monkeypatch.setattr(compile_kernels.core, "usable_cores", lambda: 3)


@pytest.mark.usefixtures("three_shares")
def test_a_build_in_parts_runs_exports_and_saves(tmp_path):
    executable = tvmx.build(program(), "llvm")
    assert len(executable.mod.imports) >= 3
    assert {part.kind for part in executable.mod.imports} == {"llvm"}  # so no compiler is needed
    assert_runs(executable)
    executable.export_library(str(tmp_path / "exported.so"))
    assert_runs(tvm.runtime.load_module(str(tmp_path / "exported.so")))
    np.testing.assert_allclose(tvmx.compile(program())(X)[0], EXPECTED, atol=1e-4)


def test_two_builds_can_be_exported_at_once(tmp_path):
    executables = [tvmx.build(program(), "llvm") for _ in range(2)]
    assert not set(executables[0].mod.imports) & set(executables[1].mod.imports)
    paths = [str(tmp_path / f"{name}.so") for name in "ab"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda each, path: each.export_library(path), executables, paths))
    for path in paths:
        assert_runs(tvm.runtime.load_module(path))


def test_shares_are_even_and_none_is_empty():
    sizes = {tvm.ir.GlobalVar(f"k{n}"): size for n, size in enumerate([9, 1, 5, 4, 1])}
    totals = [sum(map(sizes.get, share)) for share in compile_kernels.share_out(sizes, 2)]
    assert totals == [10, 10]
    assert all(compile_kernels.share_out(sizes, 64))
