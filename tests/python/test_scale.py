"""Long graphs and threads. tools/benchmark/scale.py has the timings."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from tvm import relax
from tvm.relax import op

from executing import compiled, floats, module_of, symbolic

MIB = 2**20


def layer(x):
    weight = relax.const(floats(16, 16))
    return op.nn.softmax(op.take(op.matmul(x, weight), relax.const([1, 0], "int64"), 0))


def test_long_graph_with_skip_connections_fits_a_small_stack():
    depth = 2500

    def body(x, w):
        emit, saved = relax.BlockBuilder.current().emit, []
        for _ in range(depth):
            saved.append(x := emit(op.matmul(x, w)))
        for earlier in reversed(saved):
            x = emit(x + earlier)
        return x

    mod = module_of(body, symbolic(2, 2), symbolic(2, 2))
    previous = threading.stack_size(MIB)
    try:
        with ThreadPoolExecutor(1) as pool:
            function = pool.submit(compiled, mod).result()
    finally:
        threading.stack_size(previous)
    x = np.array([[1, 2], [3, 4]], "float32")
    assert_array_equal(function(x, np.eye(2, dtype="float32")), (depth + 1) * x)


def test_two_threads_build_and_run_at_once():
    # TVM keeps the block builder that is being written in a global, so modules are made first.
    mods = {rows: module_of(layer, symbolic(rows, 16)) for rows in range(2, 10)}

    def work(rows):
        function = compiled(mods[rows])
        return [function(floats(rows, 16)) for _ in range(50)]

    with ThreadPoolExecutor(2) as pool:
        for rows, results in zip(mods, pool.map(work, mods), strict=True):
            powers = np.exp((floats(rows, 16) @ floats(16, 16))[[1, 0]])
            assert_allclose(results, [powers / powers.sum(1, keepdims=True)] * 50, atol=1e-5)
