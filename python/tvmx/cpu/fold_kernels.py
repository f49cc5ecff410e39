"""Runs at compile time the kernels whose operands are all constants."""

import tvm
from tvm import ir, relax, tirx
from tvm.ir.transform import Pass

from tvmx.cpu.schedule import schedule_kernel
from tvmx.kernel.index import estimate, product
from tvmx.kernel.stages import NotStagedError, read_stages
from tvmx.target import describe_cpu, resolve_target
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


def FoldKernels() -> Pass:
    """Fold what NumPy did not, such as a resized table of positions, with the kernel itself."""
    return ApplyRules([_run_kernel], name="tvmx.cpu.FoldKernels")


def _run_kernel(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    if op_name(call) != "relax.call_tir" or not isinstance(call.ty, relax.TensorType):
        return None
    operands = list(call.args[1].fields)
    if not (operands and all(map(is_constant, operands)) and is_worth_folding(call, operands)):
        return None
    if max(estimate(product(shape_of(x))) for x in (call, *operands)) < MIN_ELEMENTS:
        return None
    func: tirx.PrimFunc = graph.mod[call.args[0]]
    try:
        read_stages(func)  # such a kernel is pure, and raises nothing
    except NotStagedError:
        return None
    host = resolve_target("llvm")
    scheduled = schedule_kernel(func.with_attr("global_symbol", "main"), describe_cpu(host)).func
    result = tvm.runtime.empty(shape_of(call), tensor_dtype(call))
    tirx.build(scheduled, host)(*(operand.value for operand in operands), result)
    return relax.const(result)
