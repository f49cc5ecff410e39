"""Kernels that TVM's parallel/vectorize postproc drops or gets wrong, and a way to run them."""

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx
from tvm.script import tirx as T

# Each fills or updates `y` from `x`, the indices `at` and `y` itself.
STATEMENTS = {
    "map": "y[i, j] = x[i, j] * 3",
    "update": "y[i, j] = y[i, j] * 2 + x[i, j]",
    "scan down": "y[i, j] = y[T.max(i - 1, 0), j] + x[i, j]",
    "scan across": "y[i, j] = y[i, T.max(j - 1, 0)] + x[i, j]",
    "gather": "y[i, j] = x[at[i], (j + at[i]) % {m}]",
    "scatter": "y[at[i], j] = x[i, j]",
    "scatter across": "y[i, (j * at[i]) % {m}] = x[i, j]",
    "halve": "y[i // 2, j // 2] = x[i, j]",
    "overlap": "y[0, (i + j) % {m}] = x[i, j]",
    "sum with no init": "y[i, 0] = y[i, 0] + x[i, j]",
    "transpose": "y[i, j] = x[{n} - 1 - i, {m} - 1 - j]",
}
ROWS = {
    "row update": "for c in range({m}):\n    y[i, c] = y[i, c] * 3",
    "row copy": "for c in range({m}):\n    y[i, c] = x[i, c] - at[i]",
    "row scan": "for c in range(1, {m}):\n    y[i, c] = y[i, c - 1] + x[i, c]",
    "ragged row": "for c in range(T.min(at[i], {m})):\n    y[i, c] = x[i, c]",
    "first row": "for c in range({m}):\n    y[0, c] = x[i, c]",
}
NESTS = {
    "reduce with no init": """\
for a, b in T.grid({n}, {m}):
    with T.sblock("{name}"):
        i, j = T.axis.remap("SR", [a, b])
        y[i, 0] = y[i, 0] + x[i, j]""",
    "reduce": """\
for a, b, c in T.grid({n}, {m}, 4):
    with T.sblock("{name}"):
        i, j, k = T.axis.remap("SSR", [a, b, c])
        with T.init():
            y[i, j] = 0
        y[i, j] = y[i, j] + x[i, (j + k) % {m}] * at[k]""",
    # Each block is independent by itself, so TVM accepts the shared loop.
    "pipeline": """\
for a in range({n}):
    for b in range({m}):
        with T.sblock("{name}_write"):
            i, j = T.axis.remap("SS", [a, b])
            y[i, j] = x[i, j] + 7
    for b in range({m}):
        with T.sblock("{name}_read"):
            i, j = T.axis.remap("SS", [a, b])
            z[i, j] = y[T.max(i - 1, 0), j]""",
}
KINDS = [*STATEMENTS, *ROWS, *NESTS]


def _indent(text, levels):
    return "\n".join("    " * levels + line for line in text.splitlines())


def _nest(kind):
    if kind in STATEMENTS:
        head = 'for a, b in T.grid({n}, {m}):\n    with T.sblock("{name}"):\n'
        return head + _indent('i, j = T.axis.remap("SS", [a, b])\n' + STATEMENTS[kind], 2)
    if kind in ROWS:
        head = 'for a in range({n}):\n    with T.sblock("{name}"):\n'
        return head + _indent("i = T.axis.spatial({n}, a)\n" + ROWS[kind], 2)
    return NESTS[kind]


def kernel(kinds, n=48, m=16):
    """One loop nest for each kind, in order."""
    nests = [_nest(kind).format(n=n, m=m, name=f"b{i}") for i, kind in enumerate(kinds)]
    matrix = f'T.Buffer(({n}, {m}), "int32")'
    source = (
        "@T.prim_func(s_tir=True)\n"
        f'def main(x: {matrix}, at: T.Buffer(({n},), "int32"), y: {matrix}, z: {matrix}):\n'
    )
    return tvm.script.from_source(source + _indent("\n".join(nests), 1), {"T": T})


def results(function, n, m):
    random = np.random.default_rng(0)
    x, y, z = (random.integers(-99, 99, (n, m), "int32") for _ in range(3))
    arguments = [tvm.runtime.tensor(a) for a in (x, random.integers(0, n, n, "int32"), y, z)]
    function(*arguments)
    return [argument.numpy() for argument in arguments[2:]]


def loops_of(func):
    """The kinds of the loops that are not serial, in order."""
    kinds = []
    tvm_ffi.structural_walk(
        func.body, (tirx.For, lambda loop: kinds.append(loop.kind)), order="pre"
    )
    return [tirx.ForKind(kind).name.lower() for kind in kinds if kind != tirx.ForKind.SERIAL]


def run_backwards(func):
    """Make each parallel or vector loop a serial one in reverse, so that a race always shows."""

    def reverse(loop):
        if loop.kind not in (tirx.ForKind.PARALLEL, tirx.ForKind.VECTORIZED):
            return loop
        # Not `extent - 1 - var`, whose quotient and remainder TVM simplifies wrongly.
        var, mirrored = loop.loop_var, loop.extent + ~loop.loop_var
        body = tvm_ffi.structural_map(
            loop.body, (tvm.ir.Var, lambda v: mirrored if v.same_as(var) else v)
        )
        return tirx.For(var, loop.min, loop.extent, tirx.ForKind.SERIAL, body)

    return func.with_body(tvm_ffi.structural_map(func.body, (tirx.For, reverse)))
