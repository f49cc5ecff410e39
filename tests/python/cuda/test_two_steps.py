"""The tool for a GPU machine, in its form for the CPU."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

TOOLS = Path(__file__).parents[3] / "tools" / "gpu"


def test_an_export_runs_and_a_wrong_value_fails_it(tmp_path, monkeypatch):
    options = ["--cases", "matmul_bfloat16_cores", "softmax", "--programs", "0"]
    monkeypatch.syspath_prepend(TOOLS)
    monkeypatch.setattr(sys, "argv", ["export.py", str(tmp_path), *options])
    monkeypatch.setenv("TVM_COMPILE_FORCE_FALLBACK", "1")  # the tool sets it, and this undoes that
    runpy.run_path(str(TOOLS / "export.py"), run_name="__main__")
    arrays = dict(np.load(tmp_path / "softmax.npz"))
    arrays["expected0"][3, 5] += 0.01
    np.savez(tmp_path / "softmax.npz", **arrays)
    command = [sys.executable, tmp_path / "run.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout == "on the CPU\nsoftmax: wrong values\n1 tests passed, 1 failed\n"
    assert done.returncode == 1
