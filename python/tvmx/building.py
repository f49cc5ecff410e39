"""The drop-in for `relax.build`, and the same passes as a pipeline."""

from collections.abc import Mapping
from typing import Any

import tvm
from tvm import IRModule, relax, tirx
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.runtime import Executable
from tvm.target import Target

from tvmx.driver import run_phases, run_step
from tvmx.pipeline import phases
from tvmx.target import TargetLike, resolve_target
from tvmx.transform import CheckCpu


def build(
    mod: IRModule | tirx.PrimFunc,
    target: TargetLike = None,
    params: Mapping[str, Any] | None = None,
    relax_pipeline: str | Pass | None = "default",
    tir_pipeline: str | Pass | None = "default",
    exec_mode: str = "bytecode",
    *,
    system_lib: bool | None = None,
) -> Executable:
    """Compile a module as `relax.build` does, with tvmx's pipeline as the default one.

    A PrimFunc or a module of PrimFuncs gives what `tvm.compile` gives.
    """
    mod = as_module(mod)
    target = resolve_target(target)
    if not any(isinstance(func, relax.Function) for func in mod.functions.values()):
        scheduled = get_pipeline(target)(mod)
        return run_step(
            "codegen", lambda m: tvm.compile(m, target, tir_pipeline=tir_pipeline), scheduled
        )

    def link(mod: IRModule, pipeline: str | Pass | None = None) -> Executable:
        # relax.build adds to the dict that it is given.
        copy = dict(params or {})
        return relax.build(
            mod, target, copy, pipeline, tir_pipeline, exec_mode, system_lib=system_lib
        )

    if not isinstance(relax_pipeline, str) or relax_pipeline != "default":
        return link(mod, relax_pipeline)
    if exec_mode not in ("bytecode", "compiled"):
        raise ValueError(f"exec_mode must be 'bytecode' or 'compiled', not {exec_mode!r}")
    lowered = get_pipeline(target)(mod)
    # The check is a module apart, which neither a system library nor compiled VM code can find.
    if not system_lib and exec_mode == "bytecode":
        lowered = CheckCpu(target)(lowered)
    return run_step("codegen", link, lowered)


def get_pipeline(target: TargetLike = None) -> Pass:
    """Return the passes of `build` as one Pass. With no target, it takes the one in scope."""
    return pipeline_pass(None if target is None else resolve_target(target))


def get_zero_pipeline(target: TargetLike = None) -> Pass:
    """Return the passes up to fusion, the counterpart of TVM's "zero" pipeline."""
    return pipeline_pass(None if target is None else resolve_target(target), last="fuse")


def pipeline_pass(target: Target | None, last: str = "lower") -> Pass:
    """Return the phases up to `last` for exactly this target, or else for the one in scope."""

    def run(mod: IRModule, _: PassContext) -> IRModule:
        chosen = target or Target.current(allow_none=True) or Target("llvm")
        return run_phases(mod, chosen, phases(chosen), last)

    return module_pass(run, opt_level=0, name="tvmx")


def as_module(mod: IRModule | tirx.PrimFunc) -> IRModule:
    if isinstance(mod, tirx.PrimFunc):
        return IRModule.from_expr(mod)
    if not isinstance(mod, IRModule):
        raise TypeError(f"expected an IRModule or a PrimFunc, not {type(mod).__name__}")
    return mod
