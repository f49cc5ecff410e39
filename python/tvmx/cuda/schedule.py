"""Schedules GPU kernels with DLight's rules."""

from tvm import IRModule, s_tir, tirx
from tvm.ir.transform import Pass, PassContext
from tvm.s_tir import dlight
from tvm.target import Target

from tvmx.kernel.report import SCHEDULED, Origin, with_report

# How DLight's rules fail on a kernel that they should have declined.
_RULE_FAILURES = (RuntimeError, ValueError, AssertionError, AttributeError, IndexError)


def ScheduleKernels(target: Target) -> Pass:
    """Give each unscheduled kernel the first DLight rule that takes it."""
    gpu = dlight.gpu
    rules = [gpu.Matmul(), gpu.GEMV(), gpu.Reduction(), gpu.GeneralReduction(), gpu.Fallback()]

    def schedule(func: tirx.PrimFunc, _mod: IRModule, _ctx: PassContext) -> tirx.PrimFunc:
        if func.attrs.get(SCHEDULED):
            return with_report(func, "user", "already scheduled")
        if not isinstance(func.body, s_tir.SBlockRealize):
            return with_report(func, "fallback", "it has no root block")
        failures = []
        for rule in rules:
            name = f"dlight.{type(rule).__name__}"
            try:
                found = rule.apply(func, target, False)
            except _RULE_FAILURES as error:
                failures.append(f"{name} raised {type(error).__name__}")
                continue
            if found is not None:
                best = found[0] if isinstance(found, list) else found
                origin: Origin = "fallback" if rule is rules[-1] else "rule"
                return with_report(best.mod["main"], origin, ", after ".join([name, *failures]))
        return with_report(func, "fallback", ", after ".join(["no rule applies", *failures]))

    return tirx.transform.prim_func_pass(schedule, opt_level=0, name="tvmx.cuda.ScheduleKernels")
