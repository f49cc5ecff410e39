"""Runs at compile time the kernels whose operands are all constants."""

import functools
from collections.abc import Callable

import tvm
from tvm import ir, relax, tirx
from tvm.ir.transform import Pass

from tvmx.kernel.index import estimate, product
from tvmx.kernel.stages import NotStagedError, read_stages
from tvmx.transform.fold_constants import is_worth_folding
from tvmx.transform.rewriter import (
    ApplyRules,
    Graph,
    is_constant,
    op_name,
    shape_of,
    tensor_dtype,
)

# A kernel on smaller tensors costs too little on each call to be worth compiling twice.
MIN_ELEMENTS = 4096
# How many such small kernels in a row are folded for the sake of a large one after them.
MAX_SMALL_STEPS = 4

# Compiles a kernel for this machine's CPU, where folding runs whatever the target.
Build = Callable[[tirx.PrimFunc], tvm.runtime.Module]


def FoldKernels(build: Build) -> Pass:
    """Fold what NumPy did not, such as a resized table of positions, with the kernel itself."""
    return ApplyRules([functools.partial(_fold_large, build)], name="tvmx.FoldKernels")


def _fold_large(build: Build, graph: Graph, call: ir.Expr) -> ir.Expr | None:
    if not _is_foldable(graph, call, MAX_SMALL_STEPS):
        return None
    largest = max(estimate(product(shape_of(x))) for x in (call, *call.args[1].fields))
    return relax.const(_run(build, graph, call)) if largest >= MIN_ELEMENTS else None


def _is_foldable(graph: Graph, call: ir.Expr, steps: int) -> bool:
    if op_name(call) != "relax.call_tir" or not isinstance(call.ty, relax.TensorType):
        return False
    operands = list(call.args[1].fields)
    for operand in operands:
        source = graph.producer(operand, "relax.call_tir") if steps else None
        if not (
            is_constant(operand) or (source is not None and _is_foldable(graph, source, steps - 1))
        ):
            return False
    if not (operands and is_worth_folding(call, operands)):
        return False
    try:
        read_stages(graph.mod[call.args[0]])  # such a kernel is pure, and raises nothing
    except NotStagedError:
        return False
    return True


def _run(build: Build, graph: Graph, value: ir.Expr) -> tvm.runtime.Tensor:
    if is_constant(value):
        return value.value
    call = graph.definition(value)
    func = graph.mod[call.args[0]].with_attr("global_symbol", "main")
    kernel = build(func)
    result = tvm.runtime.empty(shape_of(call), tensor_dtype(call))
    kernel(*(_run(build, graph, operand) for operand in call.args[1].fields), result)
    return result
