"""Lets FuseOps join kernels that it would keep apart, where the generator gains from it."""

from tvm import IRModule, ir, relax, tirx
from tvm.ir.transform import Pass, PassContext, module_pass

from tvmx.kernel.index import is_static, product, same
from tvmx.kernel.inline import plan_nests
from tvmx.kernel.report import SCHEDULED
from tvmx.kernel.stages import NotStagedError, Stage, StagedKernel, read_stages, subexpressions
from tvmx.transform.mark_elementwise import PATTERN, FusionKind

# In a longer program, more fusion would leave fewer kernels alike, each to be compiled.
MAX_SHORT_PROGRAM = 64


def WidenFusion(tiny_work: int = 0) -> Pass:
    """Mark two kinds of reduction as injective, so that they fuse on both sides.

    Reductions along rows then run a row at a time with their neighbours, as in a spelt-out norm or
    softmax. And in a short program, matmuls of less than `tiny_work` operations share one call,
    which costs more than they do.
    """

    def run(mod: IRModule, _: PassContext) -> IRModule:
        bodies = [f.body for f in mod.functions.values() if isinstance(f, relax.Function)]
        length = sum(len(block.bindings) for body in bodies for block in body.blocks)
        limit = tiny_work if length <= MAX_SHORT_PROGRAM else 0
        result = mod.clone()
        for var, func in mod.functions_items():
            if isinstance(func, tirx.PrimFunc) and _should_widen(func, limit):
                result[var] = func.with_attr(PATTERN, int(FusionKind.INJECTIVE))
        return result

    return module_pass(run, opt_level=0, name="tvmx.WidenFusion")


def _should_widen(func: tirx.PrimFunc, tiny_work: int) -> bool:
    kinds = (FusionKind.REDUCTION, FusionKind.TAKES_EPILOGUE)
    if func.attrs.get(PATTERN) not in kinds or SCHEDULED in func.attrs:
        return False
    try:
        kernel = read_stages(func)
    except NotStagedError:
        return False
    if all(_reduces_rows(kernel, stage) for stage in kernel.stages if stage.combiner):
        return True
    if not (tiny_work and all(is_static(product(t.shape)) for t in kernel.tensors.values())):
        return False
    return sum(nest.work() for nest in plan_nests(kernel)) < tiny_work


def _reduces_rows(kernel: StagedKernel, stage: Stage) -> bool:
    """Whether a stage reads one tensor of its own size, and reduces its last dimension."""
    loads = [node for node in subexpressions(stage.value) if isinstance(node, ir.TensorLoad)]
    size = product([*stage.tensor.shape, *stage.reduced.values()])
    whole = {
        load.source for load in loads if same(product(kernel.tensors[load.source].shape), size)
    }
    along = [load for load in loads if load.indices and load.indices[-1] in stage.reduced]
    return len(stage.reduced) == len(whole) == 1 and whole == {load.source for load in along}
