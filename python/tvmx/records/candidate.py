"""One way to schedule a kernel: options for its template, or a MetaSchedule trace."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import tvm_ffi
from tvm import IRModule, ir, s_tir, tirx
from tvm.target import Target

from tvmx.cuda.schedule import ready_to_print
from tvmx.kernel.extremes import with_nan_kept
from tvmx.kernel.report import DECISIONS, with_remark, with_report
from tvmx.kernel.walk import nodes
from tvmx.records.workload import copy_of, kernel_in
from tvmx.target import describe_gpu


@dataclass(frozen=True)
class Candidate:
    """With neither decisions nor a trace, it is the default kernel."""

    decisions: Mapping[str, str] = field(default_factory=dict)
    trace: Any = None  # as JSON

    @classmethod
    def from_schedule(cls, schedule: s_tir.Schedule) -> "Candidate":
        text = json.dumps(schedule.trace.as_json(), default=lambda number: number.value)
        return cls(trace=json.loads(text))

    def schedule(self, mod: IRModule) -> s_tir.Schedule:
        """Decisions become an annotation, so that any MetaSchedule database can hold them."""
        schedule = s_tir.Schedule(copy_of(mod))
        if self.trace is None:
            root = schedule.get_sblock(kernel_in(mod).body.block.name_hint)
            schedule.annotate(root, DECISIONS, json.dumps(self.decisions, sort_keys=True))
        else:
            s_tir.Trace.apply_json_to_schedule(self.trace, schedule)
        return schedule


def with_schedule(func: tirx.PrimFunc, schedule: s_tir.Schedule, target: Target) -> tirx.PrimFunc:
    """Return `func` as a schedule of the same code has it, ready for the backend's passes."""
    tuned = kernel_in(schedule.mod)
    decisions = tuned.body.block.annotations.get(DECISIONS)
    if decisions is not None:
        return func.with_attr(DECISIONS, json.loads(decisions))
    tuned = tirx.PrimFunc(tuned.params, tuned.body, tuned.ret_type, func.attrs)
    if drops_nan(tuned):
        tuned = with_remark(tuned, "max and min may drop NaN")
    else:
        tuned = tvm_ffi.structural_map(with_nan_kept(tuned), (tirx.Let, _inline_if_plain))
    if "gpu" in target.keys:
        tuned = ready_to_print(tuned, describe_gpu(target))
    return with_report(tuned, "tuned", "MetaSchedule trace")


def drops_nan(func: tirx.PrimFunc) -> bool:
    """TVM lowers a reduction across GPU threads only with its own max and min."""
    if all(loop.thread_binding is None for loop in nodes(func.body, tirx.For)):
        return False
    # Every other reduction has had its start split off by then.
    reductions = [block for block in nodes(func.body, s_tir.SBlock) if block.init is not None]
    bodies = [func.with_body(block.body) for block in reductions]
    return not all(tvm_ffi.structural_equal(with_nan_kept(body), body) for body in bodies)


def _inline_if_plain(let: tirx.Let) -> ir.Expr:
    """TVM may fail to lower an unrolled Let. Inlining nested ones would multiply the code."""
    if nodes(let.value, tirx.Select):
        return let
    return tvm_ffi.structural_map(
        let.body, (ir.Var, lambda v: let.value if v.same_as(let.var) else v)
    )
