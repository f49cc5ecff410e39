"""NEON kernels, cross-compiled and run under qemu-user."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import relax, tirx
from tvm.relax import op

import tvmx
from cpu_cases import convolve, module_for, softmax
from executing import floats
from tvmx.driver import run_phases
from tvmx.pipeline import phases
from tvmx.transform.rewriter import is_constant

TOOLS = ("aarch64-linux-gnu-gcc", "qemu-aarch64")
TARGET = tvm.target.Target({"kind": "llvm", "mtriple": "aarch64-linux-gnu", "num-cores": 2})
pytestmark = pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason=f"needs {TOOLS}")

RUNTIME = Path(__file__).with_name("aarch64_runtime.c")


def run_under_qemu(body, arrays, shape, folder, target=TARGET, precision="float32"):
    """Run a program that becomes one kernel."""
    mod = run_phases(module_for(body, arrays), target, phases(target, precision), last="schedule")
    (binding,) = mod["main"].body.blocks[0].bindings
    kernel, operands = binding.value.args
    given = dict(zip(mod["main"].params, arrays, strict=True))
    tensors = [x.value.numpy() if is_constant(x) else given[x] for x in operands.fields]
    tensors.append(np.zeros(shape, "float32"))

    tirx.build(mod[kernel].with_attr("global_symbol", "kernel"), target).write_to_file(
        str(folder / "kernel.o")
    )
    subprocess.run([TOOLS[0], "-w", "-static", RUNTIME, "kernel.o", "-lm"], cwd=folder, check=True)
    stream = b"".join(np.int64([x.ndim, *x.shape]).tobytes() + x.tobytes() for x in tensors)
    output = subprocess.check_output([TOOLS[1], folder / "a.out", str(len(tensors))], input=stream)
    return np.frombuffer(output, "float32").reshape(shape)


def channels_last(x, w, **options):
    expected = convolve(x.transpose(0, 3, 1, 2), w, padding=1, **options).transpose(0, 2, 3, 1)
    return (
        lambda x: op.nn.conv2d(x, relax.const(w), padding=1, data_layout="NHWC", **options),
        [x],
        expected,
    )


def attention(q, k, v):
    def body(q, k, v):
        return op.matmul(op.nn.softmax(op.matmul(q, op.permute_dims(k, [0, 2, 1]))), v)

    return body, [q, k, v], softmax(q @ k.swapaxes(1, 2).astype("float64")) @ v


def dense(x, w):
    return lambda x: op.tanh(op.matmul(x, relax.const(w))), [x], np.tanh(x @ w.astype("float64"))


CASES = {
    "gemm": lambda: dense(floats(53, 70) / 8, floats(70, 61)),
    "winograd": lambda: channels_last(floats(1, 14, 15, 32), floats(34, 32, 3, 3)),
    "attention": lambda: attention(floats(3, 29, 18), floats(3, 45, 18), floats(3, 45, 22)),
    "nest by nest": lambda: channels_last(floats(1, 20, 21, 22), floats(22, 1, 3, 3), groups=22),
    "row by row": lambda: (op.nn.softmax, [floats(300, 77)], softmax(floats(300, 77))),
}


@pytest.mark.parametrize("method", CASES)
def test_values(method, tmp_path):
    body, arrays, expected = CASES[method]()
    (report,) = tvmx.explain(module_for(body, arrays), TARGET)
    assert report.detail.startswith(method)
    result = run_under_qemu(body, arrays, expected.shape, tmp_path)
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("method", ["gemm", "winograd", "attention"])
def test_bfloat16_dot_products(method, tmp_path):
    body, arrays, expected = CASES[method]()
    target = tvm.target.Target({**TARGET.export(), "mattr": ["+neon", "+bf16"]})
    (report,) = tvmx.explain(module_for(body, arrays), target, precision="bfloat16")
    assert report.detail.endswith("in bfloat16")
    result = run_under_qemu(body, arrays, expected.shape, tmp_path, target, "bfloat16")
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-2 * np.abs(expected).max())
