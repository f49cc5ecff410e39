"""Programs that each reach one GPU template or rule, with NumPy's results.

The tests run them in the emulator, and tools/gpu/export.py exports them for a real GPU.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from tvm import relax, tirx
from tvm.relax import op

from executing import floats, module_of

CORES, TF32, GRAPHS = ("tvmx.tensor_cores",), ("tvmx.tf32",), ("tvmx.cuda_graphs",)


@dataclass(frozen=True)
class Case:
    report: str  # part of what `explain` says about one of its kernels
    body: Callable
    reference: Callable
    shapes: list  # an extent that is a string, such as "n70", is symbolic and has that value
    dtype: str = "float32"
    libs: tuple = ()
    tolerance: float = 1e-5  # as a share of the largest result

    def module(self):
        symbols = {n: tirx.Var(n, "int64") for s in self.shapes for n in s if isinstance(n, str)}
        shapes = [[symbols.get(n, n) for n in shape] for shape in self.shapes]
        return module_of(self.body, *(relax.TensorType(shape, self.dtype) for shape in shapes))

    def inputs(self):
        sizes = [[int(n[1:]) if isinstance(n, str) else n for n in s] for s in self.shapes]
        return [np.roll(floats(*s, dtype=self.dtype), n) for n, s in enumerate(sizes)]

    def expected(self):
        return np.asarray(self.reference(*(x.astype("float64") for x in self.inputs())))

    def allowed_error(self):
        return self.tolerance * np.nanmax(np.abs(self.expected()), initial=0)


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x, scale, shift):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(
        x.var(-1, keepdims=True) + 1e-5
    ) * scale + shift


def convolve(x, w, stride=1, padding=0, groups=1):
    x = np.pad(x, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    pairs = zip(
        np.split(windows[:, :, ::stride, ::stride], groups, 1), np.split(w, groups), strict=True
    )
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1)


def matmul(report, left, right, **options):
    return Case(report, op.matmul, np.matmul, [left, right], **options)


def convolution(report, image, taps, stride=1, groups=1, dtype="float32", **options):
    weights = floats(*taps, dtype=dtype)

    def body(x):
        return op.nn.relu(op.nn.conv2d(x, relax.const(weights), stride, 1, groups=groups))

    def reference(x):
        return convolve(x, weights.astype("float64"), stride, 1, groups).clip(0)

    return Case(report, body, reference, [image], dtype, **options)


def attention(report, queries, keys, **options):
    def body(q, k, v, mask):
        scores = op.matmul(q, op.permute_dims(k, [0, 2, 1]))
        return op.matmul(op.nn.softmax(op.add(scores, mask)), v)

    def reference(q, k, v, mask):
        return softmax(q @ k.transpose(0, 2, 1) + mask) @ v

    shapes = [(2, queries, 16), (2, keys, 16), (2, keys, 24), (queries, keys)]
    return Case(report, body, reference, shapes, **options)


def along(report, name, reference, shape, axis):
    function = getattr(op, name, None) or getattr(op.nn, name)
    return Case(report, lambda x: function(x, axis), lambda x: reference(x, axis), [shape])


def layers(x, w, v):
    for weights in (w, v, w):
        x = op.nn.softmax(op.matmul(x, weights))
    return x


HALF = {"dtype": "float16", "tolerance": 1e-3}
BFLOAT = {"dtype": "bfloat16", "tolerance": 8e-3}

CASES = {
    "map": Case("map, in vectors", op.multiply, np.multiply, [(9, 40), (40,)]),
    "map_symbolic": Case("map", op.add, np.add, [("n70", 5), ("n70", 1)]),
    "map_empty_at_run_time": Case("map", op.add, np.add, [("n0", 5), (5,)]),
    "power_of_negative": Case(
        "map", lambda x: op.power(x, relax.const(5.0)), lambda x: x**5, [(50,)]
    ),
    "sum_rows": along("reduction by 64 threads", "sum", np.sum, (5, 500), 1),
    "mean_float64": Case("reduction", op.mean, np.mean, [("n7", 5)], "float64", tolerance=1e-14),
    "max_columns": along("parts", "max", np.max, (3000, 17), 0),
    "sum_symbolic": along("parts", "sum", np.sum, ("n999",), 0),
    "argmax": along("row by row", "argmax", np.argmax, (40, 70), 1),
    "softmax": along("row by row", "softmax", softmax, (37, 320), -1),
    "softmax_columns": along("row by row", "softmax", softmax, (66, 51), 0),
    "softmax_symbolic": along("row by row", "softmax", softmax, ("n3", "m77"), -1),
    "layer_norm": Case(
        "row by row",
        lambda *args: op.nn.layer_norm(*args, axes=-1),
        layer_norm,
        [(33, 96), (96,), (96,)],
        **HALF,
    ),
    "sort": along("loop by loop", "sort", np.sort, (3, "n77"), 1),
    "scan_short": along("loop by loop", "cumsum", np.cumsum, ("n17", 5), 0),
    "scan_long": along("loop by loop", "cumsum", np.cumsum, (2, "n300"), 1),
    "matmul": matmul("gemm", (70, 48), (48, 100)),
    "matmul_ragged_split": matmul("parts", (9, 3333), (3333, 15)),
    "matmul_symbolic": matmul("gemm", ("b2", "m19", "k37"), ("k37", "n9")),
    "matmul_vector": matmul("reduction", (1, 300), (300, 50)),
    "matmul_vector_aligned": matmul("reduction", (2, 300), (300, 40)),
    "matmul_float16": matmul("slices)", (20, 64), (64, 40), **HALF),
    "matmul_float16_cores": matmul("as f16", (40, 72), (72, 40), libs=CORES, **HALF),
    "matmul_bfloat16_cores": matmul("as bf16", (33, 37), (37, 19), libs=CORES, **BFLOAT),
    "matmul_stays_float32": matmul("slices)", (16, 32), (32, 16), libs=CORES),
    "matmul_tf32": matmul("as tf32", (20, 40), (40, 24), libs=TF32, tolerance=1e-3),
    "conv": convolution("gemm", (1, 8, 9, 9), (24, 8, 3, 3)),
    "conv_image": convolution("gemm", ("n2", 3, 11, 11), (16, 3, 3, 3), stride=2),
    "conv_grouped": convolution("gemm", (1, 8, 6, 6), (16, 4, 3, 3), groups=2),
    "conv_depthwise": convolution("in vectors", (1, 8, 7, 7), (8, 1, 3, 3), groups=8),
    "conv_cores": convolution("as f16", (1, 8, 6, 6), (16, 8, 3, 3), libs=CORES, **HALF),
    "attention": attention("attention", 21, 70),
    "attention_one_query": attention("row by row", 1, 40),
    "attention_symbolic": attention("row by row", "n9", "m11"),
    "attention_cores": attention("as f16", 18, 24, libs=CORES, dtype="float16", tolerance=1e-2),
    "graph": Case(
        "parts",
        layers,
        lambda x, w, v: softmax(softmax(softmax(x @ w) @ v) @ w),
        [(8, 16), (16, 4000), (4000, 16)],
        libs=GRAPHS,
        tolerance=1e-4,
    ),
}


def layer(activation, reference, transposed=False, **options):
    def body(x, w, bias):
        return activation(op.add(op.matmul(x, op.permute_dims(w) if transposed else w), bias))

    def expected(x, w, bias):
        return reference(x @ (w.T if transposed else w) + bias)

    return Case("", body, expected, [("n150", 136), (136, 136), (136,)], **options)


# For CUTLASS, which only a real GPU can run.
LIBRARY_CASES = {
    "cutlass_float16": layer(op.nn.relu, lambda x: x.clip(0), transposed=True, **HALF),
    "cutlass_bfloat16": layer(op.nn.silu, lambda x: x / (1 + np.exp(-x)), **BFLOAT),
    "cutlass_float32": layer(
        op.nn.gelu, lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2
    ),
    "cutlass_tf32": layer(lambda x: x, lambda x: x, libs=TF32, tolerance=1e-3),
}
