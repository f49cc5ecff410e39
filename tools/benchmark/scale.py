"""Times `tvmx.build` on graphs of two sizes, and checks their results.

Compile time should grow with the number of ops and no faster.
"""

import argparse
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import tvm
from tvm import relax

import tvmx

# Ten times the ops may take this many times as long.
ALLOWED_GROWTH = 13

# Each graph is written once, for NumPy and for Relax: `graph(ops, x, w, count)`.
Graph = Callable[[Any, Any, Any, int], Any]


def chain(ops: Any, x: Any, w: Any, count: int) -> Any:
    for _ in range(count // 4):
        x = ops.tanh(ops.add(ops.abs(ops.matmul(x, w)), w))
    return x


def elementwise_chain(ops: Any, x: Any, w: Any, count: int) -> Any:
    for _ in range(count // 2):
        x = ops.abs(ops.subtract(x, w))
    return x


def ladder(ops: Any, x: Any, w: Any, count: int) -> Any:
    left, right = x, w
    for _ in range(count // 4):
        left, right = ops.tanh(ops.add(left, right)), ops.maximum(ops.matmul(right, w), left)
    return ops.add(left, right)


def skip_connections(ops: Any, x: Any, w: Any, count: int) -> Any:
    saved = []
    for _ in range(count // 2):
        x = ops.matmul(x, w)
        saved.append(x)
    for earlier in reversed(saved):
        x = ops.add(x, earlier)
    return x


GRAPHS = {graph.__name__: graph for graph in (chain, elementwise_chain, ladder, skip_connections)}


def module_of(graph: Graph, count: int) -> tvm.IRModule:
    builder = relax.BlockBuilder()

    def emitting(name: str) -> Callable[..., relax.Var]:
        return lambda *args: builder.emit(getattr(relax.op, name)(*args))

    names = ("abs", "add", "matmul", "maximum", "subtract", "tanh")
    ops = SimpleNamespace(**{name: emitting(name) for name in names})
    x, w = (relax.Var(name, relax.TensorType((4, 4), "float32")) for name in "xw")
    with builder.function("main", [x, w]):
        with builder.dataflow():
            result = builder.emit_output(graph(ops, x, w, count))
        builder.emit_func_output(result)
    return builder.get()


def seconds_to_build(graph: Graph, count: int) -> float:
    mod = module_of(graph, count)
    start = time.perf_counter()
    main = relax.VirtualMachine(tvmx.build(mod, "llvm"), tvm.cpu())["main"]
    seconds = time.perf_counter() - start

    x, w = np.arange(16, dtype="float32").reshape(4, 4) / 16, np.eye(4, dtype="float32")
    actual = main(tvm.runtime.tensor(x), tvm.runtime.tensor(w)).numpy()
    np.testing.assert_allclose(actual, graph(np, x, w, count), rtol=1e-3, atol=1e-3)
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=list(GRAPHS), help=", ".join(GRAPHS))
    parser.add_argument("--ops", type=int, default=2000, help="the smaller size")
    args = parser.parse_args()
    seconds_to_build(chain, 8)  # loads what TVM loads lazily
    worst = 0.0
    for name in args.graphs:
        small, large = (seconds_to_build(GRAPHS[name], n) for n in (args.ops, 10 * args.ops))
        worst = max(worst, large / small)
        print(f"{name}: {small:.1f} s, then {large:.1f} s: {large / small:.1f} times", flush=True)
    return int(worst > ALLOWED_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
