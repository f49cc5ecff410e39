"""The tool for a GPU machine, in its form for the CPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np

TOOLS = Path(__file__).parents[3] / "tools" / "gpu"


def python(*args):
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_an_export_runs_and_a_wrong_value_fails_it(tmp_path):
    options = ["--cases", "map_symbolic", "matmul_bfloat16_cores", "softmax", "--programs", "0"]
    exported = python(TOOLS / "export.py", tmp_path, *options)
    assert exported.returncode == 0, exported.stderr
    arrays = dict(np.load(tmp_path / "softmax.npz"))
    arrays["expected0"][3, 5] += 0.01
    np.savez(tmp_path / "softmax.npz", **arrays)
    done = python(tmp_path / "run.py")
    assert done.stdout == "on the CPU\nsoftmax: wrong values\n2 tests passed, 1 failed\n"
    assert done.returncode == 1
