"""Learns, during a build, what a model's manifest says of its kernels and outputs."""

from collections.abc import Iterator

import tvm
from tvm import IRModule, ir, relax, tirx
from tvm.s_tir.analysis import estimate_tir_flops
from tvm.target import Target, codegen

from tvmx.errors import calls_in
from tvmx.frontend.imported import Imported
from tvmx.kernel.report import read_report
from tvmx.kernel.walk import nodes
from tvmx.runtime.machine import FEATURES, architecture_of
from tvmx.runtime.manifest import Kernel, Manifest
from tvmx.transform.rewriter import IN_PLACE, op_name


class ManifestMaker:
    """Show it the module after each phase, then ask for the manifest."""

    def __init__(self) -> None:
        self._flops: dict[str, float | None] = {}
        self._kernels: tuple[Kernel, ...] = ()
        self._shared: tuple[int, ...] = ()
        self._writes = False

    def observe(self, phase: str, mod: IRModule) -> None:
        if phase == "fuse":
            # Counted before scheduling, so this is the work that the model asks for.
            self._flops = {name: _flops(func) for name, func in _kernels_in(mod)}
        elif phase == "schedule":
            reports = [read_report(name, func) for name, func in _kernels_in(mod)]
            self._kernels = tuple(
                Kernel(r.name, str(r.origin), r.full_detail, self._flops.get(r.name))
                for r in reports
            )
            self._shared = _shared_outputs(mod["main"])
            self._writes = not mod["main"].is_pure or any(
                op_name(call) in IN_PLACE for _, call in calls_in(mod)
            )

    def manifest(self, imported: Imported, target: Target) -> Manifest:
        host = target.host or target
        architecture = architecture_of(host.attrs.get("mtriple", codegen.llvm_get_system_triple()))
        used = set(codegen.llvm_get_cpu_features(host)) if host.kind.name == "llvm" else set()
        return Manifest(
            inputs=imported.inputs,
            outputs=imported.outputs,
            limits=imported.limits,
            kernels=self._kernels,
            shared_outputs=self._shared,
            writes_inputs=self._writes,
            target=str(target),
            device_type=int(target.get_target_device_type()),
            architecture=architecture,
            cpu_features=tuple(name for name in FEATURES.get(architecture, ()) if name in used),
            tvm_version=tvm.__version__,
        )


def _kernels_in(mod: IRModule) -> list[tuple[str, tirx.PrimFunc]]:
    return [(v.name_hint, f) for v, f in mod.functions_items() if isinstance(f, tirx.PrimFunc)]


def _flops(func: tirx.PrimFunc) -> float | None:
    if not all(isinstance(loop.extent, tirx.IntImm) for loop in nodes(func.body, tirx.For)):
        return None
    try:
        return float(estimate_tir_flops(func.body))
    except tvm.error.InternalError:  # it knows only the common kinds of statement
        return None


def _shared_outputs(main: relax.Function) -> tuple[int, ...]:
    """Return the outputs that are not surely a kernel's new result, returned once."""
    values = {b.var: b.value for block in main.body.blocks for b in block.bindings}

    def owners(expr: ir.Expr, ty: ir.Type) -> Iterator[tuple[ir.Expr, int] | None]:
        """For each tensor in `expr`, the call that made it and its place in that call's results."""
        while isinstance(expr, ir.Var) and expr in values:
            expr = values[expr]
        fields = ty.fields if isinstance(ty, relax.TupleType) else None
        if isinstance(expr, ir.Tuple):
            for field in expr.fields:
                yield from owners(field, field.ty)
        elif op_name(expr) == "relax.call_tir":
            yield from ((expr, index) for index in range(1 if fields is None else len(fields)))
        elif fields is not None:
            for field in fields:
                yield from owners(None, field)
        else:
            call = values.get(expr.tuple_value) if isinstance(expr, ir.TupleGetItem) else None
            yield (call, expr.index) if op_name(call) == "relax.call_tir" else None

    seen, shared = set(), []
    for index, owner in enumerate(owners(main.body.body, main.ret_ty)):
        if owner is None or owner in seen:
            shared.append(index)
        seen.add(owner)
    return tuple(shared)
