import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tvm.relax import op

import tvmx
from executing import compiled, floats, module_of, symbolic

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the check is for x86-64")

MOD = module_of(lambda x: op.exp(x) * x, symbolic("n"))

RUN_WITHOUT_TVMX = """
import sys, numpy, tvm
vm = tvm.relax.VirtualMachine(tvm.runtime.load_module(sys.argv[1]), tvm.cpu())
print(vm["main"](tvm.runtime.tensor(numpy.zeros(64, "float32"))).numpy().sum())
"""


def run_exported(target, folder, *emulator):
    tvmx.build(MOD, target).export_library(str(folder / "library.so"))
    command = [*emulator, sys.executable, "-c", RUN_WITHOUT_TVMX, folder / "library.so"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_missing_feature_is_an_error_each_time():
    if "xop" in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("this CPU has the feature that stands for a missing one")
    function = compiled(MOD, target={"kind": "llvm", "mcpu": "x86-64", "mattr": ["+xop"]})
    for _ in range(2):
        with pytest.raises(RuntimeError, match="which this CPU lacks"):
            function(floats(64))


def test_exported_check_passes_here_with_the_stock_runtime(tmp_path):
    done = run_exported("llvm", tmp_path)
    assert np.float32(done.stdout) == 0, done.stderr


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_avx512_library_on_an_older_cpu(tmp_path):
    target = {"kind": "llvm", "mcpu": "skylake-avx512"}
    done = run_exported(target, tmp_path, "qemu-x86_64", "-cpu", "Haswell")
    assert done.returncode == 1
    assert "built for skylake-avx512 and uses avx512f, which this CPU lacks" in done.stderr
