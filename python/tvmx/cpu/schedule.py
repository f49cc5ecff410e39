"""The pass that schedules each CPU kernel."""

from dataclasses import replace

import tvm_ffi
from tvm import IRModule, ir, tirx
from tvm.ir.transform import Pass, PassContext, module_pass

from tvmx.cpu.blockwise import schedule_blocks
from tvmx.cpu.generate import Generated, generate
from tvmx.cpu.threads import with_pool_configured
from tvmx.cpu.weights import constant_params, pack_weights
from tvmx.cpu.wrapping import with_wrapping
from tvmx.kernel.extremes import with_nan_kept
from tvmx.kernel.report import (
    DECISIONS,
    SCHEDULED,
    has_report,
    read_report,
    with_remark,
    with_report,
)
from tvmx.kernel.stages import NotStagedError
from tvmx.target import Cpu


def ScheduleKernels(cpu: Cpu) -> Pass:
    """Schedule every kernel, and pack the constants that the new kernels want packed."""

    def run(mod: IRModule, _: PassContext) -> IRModule:
        constants = constant_params(mod)
        result, layouts = mod.clone(), {}
        for var, func in mod.functions_items():
            if isinstance(func, tirx.PrimFunc) and _runs_on_cpu(func):
                scheduled = schedule_kernel(func, cpu, constants.get(var, ()))
                result[var] = scheduled.func
                if scheduled.repacked:
                    layouts[var] = scheduled.repacked
        return pack_weights(result, layouts)

    return module_pass(run, opt_level=0, name="tvmx.cpu.ScheduleKernels")


def schedule_kernel(func: tirx.PrimFunc, cpu: Cpu, constants: tuple[int, ...] = ()) -> Generated:
    """Apply the first that fits: its own schedule, a template or rule, a blockwise one."""
    func = _accepting_any_alignment(func)
    if func.attrs.get(SCHEDULED):
        reported = func if has_report(func) else with_report(func, "user", "already scheduled")
        generated = Generated(reported, {})
    else:
        try:
            generated = _generate_as_decided(func, cpu, constants)
        except NotStagedError as reason:
            blockwise = schedule_blocks(func, str(reason))
            generated = Generated(with_wrapping(with_nan_kept(blockwise)), {})
    return replace(generated, func=with_pool_configured(generated.func, cpu))


def _generate_as_decided(func: tirx.PrimFunc, cpu: Cpu, constants: tuple[int, ...]) -> Generated:
    """Follow all of a record's decisions or none, since only the whole set was measured."""
    decisions = dict(func.attrs.get(DECISIONS, {}))
    generated = generate(func, cpu, constants, decisions)
    if not decisions:
        return generated
    if any(generated.choices.get(name, [])[:1] != [label] for name, label in decisions.items()):
        remark = "its record names options that this release of tvmx lacks"
        return generate(with_remark(func, remark), cpu, constants)
    listed = ", ".join(f"{name} = {label}" for name, label in sorted(decisions.items()))
    detail = f"{read_report('', generated.func).detail}; chose {listed}"
    return replace(generated, func=with_report(generated.func, "tuned", detail))


def _runs_on_cpu(func: tirx.PrimFunc) -> bool:
    return "target" not in func.attrs or func.attrs["target"].kind.name == "llvm"


def _accepting_any_alignment(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Kernels assume 64-byte alignment unchecked, so wide vectors would fault on NumPy's arrays."""

    def loosened(buffer: ir.Var) -> ir.Var:
        ty = buffer.ty
        return tirx.decl_buffer(
            *(ty.shape, ty.dtype, buffer.name),
            strides=ty.strides,
            elem_offset=ty.elem_offset,
            scope=ty.storage_scope,
            data_alignment=1,
            offset_factor=ty.offset_factor,
            layout=ty.layout,
        )

    loose = {p: loosened(p) for p in func.params if isinstance(p.ty, tirx.BufferType)}
    return tvm_ffi.structural_map(func, (ir.Var, lambda var: loose.get(var, var)))
