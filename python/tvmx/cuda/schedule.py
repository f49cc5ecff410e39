"""The pass that schedules each GPU kernel, by the first rule whose result can run."""

from collections.abc import Callable, Sequence

from tvm import IRModule, tirx
from tvm.ir.transform import Pass, PassContext

from tvmx.cuda.arithmetic import with_branchless_extents, with_exact_math, with_printable_arithmetic
from tvmx.cuda.fallback import loop_by_loop
from tvmx.cuda.generate import by_templates, nest_by_nest
from tvmx.cuda.names import with_plain_names
from tvmx.cuda.on_host import on_host
from tvmx.cuda.overlap import with_early_launches
from tvmx.cuda.verify import BrokenKernelError, verify
from tvmx.errors import describe_error
from tvmx.kernel.report import SCHEDULED, has_report, with_remark, with_report
from tvmx.kernel.stages import NotStagedError
from tvmx.target import EARLY_LAUNCHES, Gpu

# Returns a new kernel with its report, and leaves the given one as it was.
Rule = Callable[[tirx.PrimFunc, Gpu], tirx.PrimFunc]
RULES: Sequence[Rule] = (by_templates, nest_by_nest, loop_by_loop)

# What TVM, and code that builds its IR, raise on a kernel that they did not foresee.
_FAILURES = (RuntimeError, ValueError, TypeError, LookupError, ArithmeticError, AssertionError)


def ScheduleKernels(gpu: Gpu) -> Pass:
    """Bind every kernel that has no schedule to the GPU's threads."""

    def run(func: tirx.PrimFunc, _mod: IRModule, _ctx: PassContext) -> tirx.PrimFunc:
        is_for_cpu = "target" in func.attrs and "gpu" not in func.attrs["target"].keys
        if is_for_cpu or func.attrs.get("tirx.is_host_func"):
            return func
        return schedule_kernel(func, gpu)

    return tirx.transform.prim_func_pass(run, opt_level=0, name="tvmx.cuda.ScheduleKernels")


def schedule_kernel(func: tirx.PrimFunc, gpu: Gpu, rules: Sequence[Rule] = RULES) -> tirx.PrimFunc:
    if func.attrs.get(SCHEDULED):
        return func if has_report(func) else with_report(func, "user", "already scheduled")
    func, reasons = with_branchless_extents(func), []
    for rule in rules:
        try:
            result = ready_to_print(rule(func, gpu), gpu)
            verify(result, gpu)
            break
        except NotStagedError as error:
            reasons.append(f"no stage form: {error}")
        except BrokenKernelError as error:
            reasons.append(f"{rule.__name__} was rejected: {error}")
        except _FAILURES as error:
            reasons.append(f"{rule.__name__} raised {describe_error(error)}")
    else:
        result = on_host(func, gpu)
    for reason in dict.fromkeys(reasons):
        result = with_remark(result, reason)
    return result


def ready_to_print(func: tirx.PrimFunc, gpu: Gpu) -> tirx.PrimFunc:
    """Restate what TVM would get wrong in a scheduled kernel's source code."""
    func = with_printable_arithmetic(func, gpu)
    func = with_early_launches(func) if EARLY_LAUNCHES in gpu.opt_ins else func
    return with_plain_names(with_exact_math(func) if gpu.is_cuda else func)
