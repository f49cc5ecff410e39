"""Measures tvmx.partition: how it scales, and what it matches beside TVM's own pass."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import onnx
import tvm
from tvm import IRModule, relax
from tvm.relax import op
from tvm.relax.backend import get_patterns_with_prefix
from tvm.relax.dpl import is_op, wildcard
from tvm.relax.frontend.onnx import from_onnx

import tvmx

LIBRARIES = ("cutlass", "cublas", "cudnn")


def skip_network(ops: int) -> IRModule:
    """Dense layers with long skip connections, where some matches pass and some leak."""
    x, w = (relax.Var(name, relax.TensorType((8, 8), "float32")) for name in "xw")
    builder = relax.BlockBuilder()
    with builder.function("main", [x, w]):
        with builder.dataflow():
            skips = []
            for _ in range(ops // 8):
                x = builder.emit(op.nn.relu(op.matmul(x, w) + w))
                skips.append(builder.emit(op.matmul(x, w)))
                x = builder.emit(op.sin(skips[-1] + w))
            for skip in reversed(skips):
                x = builder.emit(op.exp(x + skip))
            out = builder.emit_output(x)
        builder.emit_func_output(out)
    return builder.get()


def measure_scaling(sizes: tuple[int, ...] = (2_000, 20_000), rounds: int = 7) -> None:
    """Print the best time to match and merge at each size."""
    matmul = is_op("relax.matmul")(wildcard(), wildcard())
    dense = is_op("relax.add")(matmul, wildcard())
    patterns = [
        ("ext.dense_relu", is_op("relax.nn.relu")(dense), {}, lambda _context: True),
        ("ext.dense", dense),
        ("ext.matmul", matmul),
    ]
    modules = [skip_network(ops) for ops in sizes]
    best = [float("inf")] * len(sizes)
    for _ in range(rounds):
        for i, mod in enumerate(modules):
            start = time.perf_counter()
            tvmx.partition(mod, patterns)
            best[i] = min(best[i], time.perf_counter() - start)
    for ops, seconds in zip(sizes, best, strict=True):
        print(f"{ops:>7,} ops {seconds * 1e3:8.1f} ms {seconds / best[0]:6.1f}x")


def leaky_examples() -> Iterator[tuple[str, IRModule]]:
    """A transpose that is used twice, and a bias that comes from its own matmul."""
    for name in ("shared_transpose", "bias_from_matmul"):
        x, w = (relax.Var(param, relax.TensorType((8, 8), "float16")) for param in "xw")
        builder = relax.BlockBuilder()
        with builder.function("main", [x, w]):
            with builder.dataflow():
                if name == "shared_transpose":
                    transposed = builder.emit(op.permute_dims(w))
                    out = builder.emit_output(op.matmul(x, transposed) - transposed)
                else:
                    product = builder.emit(op.matmul(x, w))
                    out = builder.emit_output(product + op.sum(product, axis=0))
            builder.emit_func_output(out)
        yield name, builder.get()


def load(path: Path) -> IRModule:
    """Import a model in the layout that the libraries' convolutions ask for."""
    mod = from_onnx(onnx.load(path), keep_params_in_input=True)
    mod, _weights = relax.frontend.detach_params(mod)
    passes = [
        relax.transform.DecomposeOpsForInference(),
        relax.transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]}),
        relax.transform.CanonicalizeBindings(),
        relax.transform.DeadCodeElimination(),
    ]
    return tvm.transform.Sequential(passes)(mod)


def count_matches(mod: IRModule) -> str:
    """Count main's calls of composites that have one result, and the ops inside them."""
    sizes = []
    for block in mod["main"].body.blocks:
        for binding in block.bindings:
            call = binding.value
            if isinstance(call, relax.Call) and isinstance(call.op, relax.GlobalVar):
                callee = mod[call.op]
                if "Composite" in callee.attrs and not isinstance(call.ty, relax.TupleType):
                    sizes.append(len(callee.body.blocks[0].bindings))
    return f"{len(sizes)} ({sum(sizes)})"


def compare(name: str, mod: IRModule) -> None:
    """Print a row: for each library, tvmx's matches and then TVM's."""
    cells = []
    for library in LIBRARIES:
        relax.analysis.well_formed(tvmx.partition(mod, library, bind_constants=False))
        ours = tvmx.partition(mod, library, annotate_codegen=False, bind_constants=False)
        relax.analysis.well_formed(ours)
        table = get_patterns_with_prefix(library)
        stock = relax.transform.FuseOpsByPattern(table, bind_constants=False)(mod)
        cells.append(f"{count_matches(ours)} / {count_matches(stock)}")
    print(f"{name:22}", *(f"{cell:>22}" for cell in cells), flush=True)


def main() -> None:
    """Run the measurement that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("scaling", help="time graphs of 2,000 and 20,000 ops")
    libraries = commands.add_parser("libraries", help="count the CUDA libraries' matches")
    libraries.add_argument("models", nargs="*", type=Path, help="ONNX files")
    args = parser.parse_args()
    if args.command == "scaling":
        measure_scaling()
        return
    print(f"{'matches (ops): tvmx/TVM':22}", *(f"{library:>22}" for library in LIBRARIES))
    for name, mod in leaky_examples():
        compare(name, mod)
    for path in args.models:
        compare(path.stem, load(path))


if __name__ == "__main__":
    main()
