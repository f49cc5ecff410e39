"""Tells FuseOps which kernels are elementwise, where TVM's own analysis cannot see it."""

from enum import IntEnum

from tvm import IRModule, ir, tirx
from tvm.ir.transform import Pass, PassContext

from tvmx.kernel.index import is_static, same
from tvmx.kernel.stages import NotStagedError, Stage, Tensor, read_stages, subexpressions

PATTERN = "op_pattern"


class FusionKind(IntEnum):
    """The values of a kernel's PATTERN, by which FuseOps groups kernels."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCTION = 3
    TAKES_EPILOGUE = 4


def MarkElementwise() -> Pass:
    """Mark kernels that read at their own position, though they index a unit dimension with 0.

    AnnotateTIROpPattern takes those for broadcasts, which cannot be a matmul's epilogue.
    """

    def mark(func: tirx.PrimFunc, _mod: IRModule, _ctx: PassContext) -> tirx.PrimFunc:
        kind = func.attrs.get(PATTERN)
        if kind in (FusionKind.BROADCAST, FusionKind.INJECTIVE) and _is_elementwise(func):
            return func.with_attr(PATTERN, int(FusionKind.ELEMENTWISE))
        return func

    return tirx.transform.prim_func_pass(mark, opt_level=0, name="tvmx.MarkElementwise")


def _is_elementwise(func: tirx.PrimFunc) -> bool:
    try:
        kernel = read_stages(func)
    except NotStagedError:
        return False
    if len(kernel.stages) != 1 or (stage := kernel.stages[0]).combiner is not None:
        return False
    loads = [node for node in subexpressions(stage.value) if isinstance(node, ir.TensorLoad)]
    covered = [_axes_read(stage, kernel.tensors[load.source], load) for load in loads]
    axes = sum(not is_static(extent, 1) for extent in stage.tensor.shape)
    return None not in covered and axes in covered


def _axes_read(stage: Stage, source: Tensor, load: ir.TensorLoad) -> int | None:
    """How many of the stage's axes a load follows, if it does nothing but broadcast."""
    if len(source.shape) > len(stage.axes) or source is stage.tensor:
        return None
    count = 0
    for dim in range(-len(source.shape), 0):
        if not is_static(source.shape[dim], 1):
            whole = same(source.shape[dim], stage.tensor.shape[dim])
            if not (whole and load.indices[dim].same_as(stage.axes[dim])):
                return None
            count += 1
    return count
