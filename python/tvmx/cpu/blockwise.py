"""The rule for kernels with no stage form: each block's outer loops run in parallel if they may."""

import math

from tvm import s_tir, tirx

from tvmx.cpu.builder import MIN_PARALLEL_WORK
from tvmx.kernel.index import as_index, estimate
from tvmx.kernel.report import with_report
from tvmx.kernel.walk import nodes


def schedule_blocks(func: tirx.PrimFunc, reason: str) -> tirx.PrimFunc:
    """Parallelise what TVM can prove independent. LLVM vectorizes the inner loops."""
    if not isinstance(func.body, s_tir.SBlockRealize) or _may_raise(func):
        return with_report(func, "fallback", f"serial, since {reason}")
    schedule = s_tir.Schedule(func)
    root = schedule.get_sblock(func.body.block.name_hint)
    parallel = any(loop.kind == tirx.ForKind.PARALLEL for loop in nodes(func.body, tirx.For))
    for block in schedule.get_child_blocks(root):
        parallel |= _parallelize(schedule, block)
    if not parallel:
        return with_report(func, "fallback", f"serial, since {reason}")
    main = schedule.mod["main"]
    scheduled = tirx.PrimFunc(main.params, main.body, main.ret_type, func.attrs)
    return with_report(scheduled, "rule", f"block by block, since {reason}")


def _parallelize(schedule: s_tir.Schedule, block: s_tir.schedule.SBlockRV) -> bool:
    loops = schedule.get_loops(block)
    if not loops or _iterations(schedule.get(loops[0])) * 16 < MIN_PARALLEL_WORK:
        return False
    # The most outer loops that TVM accepts as one parallel loop, leaving the innermost to LLVM.
    for count in range(max(len(loops) - 1, 1), 0, -1):
        if any(schedule.get(loop).kind != tirx.ForKind.SERIAL for loop in loops):
            return False
        trial = schedule.copy()
        try:
            trial.parallel(trial.fuse(*loops[:count]))
        except s_tir.ScheduleError:
            continue
        schedule.parallel(schedule.fuse(*loops[:count]))
        return True
    return False


def _iterations(stmt: tirx.Stmt) -> int:
    return math.prod(estimate(as_index(loop.extent)) for loop in nodes(stmt, tirx.For))


def _may_raise(func: tirx.PrimFunc) -> bool:
    """TVM's pool loses an error that is raised inside a parallel loop."""
    return bool(nodes(func.body, tirx.AssertStmt))
