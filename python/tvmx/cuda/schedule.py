"""Schedules GPU kernels with DLight's rules."""

from tvm import IRModule, s_tir, tirx
from tvm.ir.transform import Pass, PassContext
from tvm.s_tir import dlight
from tvm.target import Target

from tvmx.kernel.report import SCHEDULED, with_report


def ScheduleKernels(target: Target) -> Pass:
    """Give each unscheduled kernel the first DLight rule that takes it."""
    gpu = dlight.gpu
    rules = [gpu.Matmul(), gpu.GEMV(), gpu.Reduction(), gpu.GeneralReduction(), gpu.Fallback()]

    def schedule(func: tirx.PrimFunc, _mod: IRModule, _ctx: PassContext) -> tirx.PrimFunc:
        if func.attrs.get(SCHEDULED):
            return with_report(func, "user", "already scheduled")
        for rule in rules if isinstance(func.body, s_tir.SBlockRealize) else ():
            if (found := rule.apply(func, target, False)) is not None:
                best = found[0] if isinstance(found, list) else found
                detail = f"dlight.{type(rule).__name__}"
                is_last = rule is rules[-1]
                return with_report(best.mod["main"], "fallback" if is_last else "rule", detail)
        return with_report(func, "fallback", "no DLight rule applies")

    return tirx.transform.prim_func_pass(schedule, opt_level=0, name="tvmx.cuda.ScheduleKernels")
