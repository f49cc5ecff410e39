"""The drop-in for `relax.build`, and the same passes as a pipeline."""

from collections.abc import Mapping
from typing import Any

import tvm
from tvm import IRModule, relax, tirx
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.runtime import Executable
from tvm.target import Target

from tvmx.driver import run_phases, run_step
from tvmx.kernel.precision import Precision
from tvmx.pipeline import phases
from tvmx.records.database import DatabaseLike, as_database, using
from tvmx.target import TargetLike, is_bare, resolve_target
from tvmx.transform import CheckCpu, CompileKernels


def build(
    mod: IRModule | tirx.PrimFunc,
    target: TargetLike = None,
    params: Mapping[str, Any] | None = None,
    relax_pipeline: str | Pass | None = "default",
    tir_pipeline: str | Pass | None = "default",
    exec_mode: str = "bytecode",
    *,
    system_lib: bool | None = None,
    database: DatabaseLike = None,
    precision: Precision = "float32",
) -> Executable:
    """Compile a module as `relax.build` does, with tvmx's pipeline as the default one.

    A PrimFunc or a module of PrimFuncs gives what `tvm.compile` gives. `database` is a
    MetaSchedule database or a folder of `tune`; the default is an enclosing `with database:`.
    `precision="bfloat16"` lets matrix products round their operands, where that is faster.
    """
    mod = as_module(mod)
    target = resolve_target(target)
    if not any(isinstance(func, relax.Function) for func in mod.functions.values()):
        scheduled = pipeline_pass(target, "lower", database, precision)(mod)
        return run_step(
            "codegen", lambda m: tvm.compile(m, target, tir_pipeline=tir_pipeline), scheduled
        )

    def link(mod: IRModule, pipeline: str | Pass | None = None) -> Executable:
        # relax.build adds to the dict that it is given.
        copy = dict(params or {})
        return relax.build(
            mod, target, copy, pipeline, tir_pipeline, exec_mode, system_lib=system_lib
        )

    if not isinstance(relax_pipeline, str) or relax_pipeline not in ("default", "tvmx"):
        if database is not None or precision != "float32":
            raise ValueError(
                "database= and precision= need tvmx's own relax_pipeline. In another, put "
                "tvmx.get_pipeline(target, database, precision)"
            )
        return link(mod, relax_pipeline)
    if exec_mode not in ("bytecode", "compiled"):
        raise ValueError(f"exec_mode must be 'bytecode' or 'compiled', not {exec_mode!r}")
    lowered = pipeline_pass(target, "lower", database, precision)(mod)
    # These make modules apart, which neither a system library nor compiled VM code can find.
    if not system_lib and exec_mode == "bytecode":
        lowered = with_machine_code(lowered, target, tir_pipeline)
    return run_step("codegen", link, lowered)


def with_machine_code(
    lowered: IRModule, target: Target, tir_pipeline: str | Pass | None = "default"
) -> IRModule:
    """Add the check of the CPU to a lowered module, and compile its kernels on every core."""
    return run_step("codegen", CompileKernels(target, tir_pipeline), CheckCpu(target)(lowered))


def get_pipeline(
    target: TargetLike = None, database: DatabaseLike = None, precision: Precision = "float32"
) -> Pass:
    """Return the passes of `build` as one Pass.

    With no target, or one that names no CPU, it obeys the target that `relax.build` puts in scope.
    """
    return _scoped_pipeline(target, "lower", as_database(database), precision)


def get_zero_pipeline(target: TargetLike = None) -> Pass:
    """Return the passes up to fusion, the counterpart of TVM's "zero" pipeline."""
    return _scoped_pipeline(target, "fuse")


def _scoped_pipeline(
    target: TargetLike, last: str, database: DatabaseLike = None, precision: Precision = "float32"
) -> Pass:
    def run(mod: IRModule, _: PassContext) -> IRModule:
        chosen = Target.current(allow_none=True)
        if target is not None and not (chosen and is_bare(target) and chosen.kind.name == "llvm"):
            chosen = resolve_target(target)
        return pipeline_pass(chosen or Target("llvm"), last, database, precision)(mod)

    return module_pass(run, opt_level=0, name="tvmx")


def pipeline_pass(
    target: Target,
    last: str = "lower",
    database: DatabaseLike = None,
    precision: Precision = "float32",
) -> Pass:
    """Return the phases up to `last` for exactly this target."""

    def run(mod: IRModule, _: PassContext) -> IRModule:
        with using(database):
            return run_phases(mod, target, phases(target, precision), last)

    return module_pass(run, opt_level=0, name="tvmx")


def as_module(mod: IRModule | tirx.PrimFunc) -> IRModule:
    if isinstance(mod, tirx.PrimFunc):
        return IRModule.from_expr(mod)
    if not isinstance(mod, IRModule):
        raise TypeError(f"expected an IRModule or a PrimFunc, not {type(mod).__name__}")
    return mod
