"""Turns pattern matches into composite functions, and those into backends' regions."""

import importlib
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import tvm
import tvm_ffi
from tvm import IRModule
from tvm.ir.transform import Pass, Sequential
from tvm.relax.backend import get_patterns_with_prefix
from tvm.relax.transform import FusionPattern

from tvmx._native import core

Declined: TypeAlias = core.Declined
Reason: TypeAlias = core.Reason
Report: TypeAlias = core.Report
Patterns: TypeAlias = str | Iterable[FusionPattern | tuple | str]

# TVM registers each of its own tables only when its module is imported.
_TVM_TABLES = {
    "coreml": "metal.coreml",
    "cublas": "cuda.cublas",
    "cudnn": "cuda.cudnn",
    "cutlass": "cuda.cutlass",
    "hipblas": "rocm.hipblas",
    "nnapi": "contrib.nnapi",
    "openclml": "adreno.clml",
    "tensorrt": "contrib.tensorrt",
}


def partition(
    mod: IRModule,
    patterns: Patterns,
    annotate_codegen: bool = True,
    *,
    merge: bool = True,
    bind_constants: bool = True,
    entry_functions: Sequence[str] | None = None,
    report: Report | None = None,
) -> IRModule:
    """Group the matches of `patterns` in `mod`. `Partition` describes the arguments."""
    return Partition(
        patterns,
        annotate_codegen,
        merge=merge,
        bind_constants=bind_constants,
        entry_functions=entry_functions,
        report=report,
    )(mod)


def Partition(
    patterns: Patterns,
    annotate_codegen: bool = True,
    *,
    merge: bool = True,
    bind_constants: bool = True,
    entry_functions: Sequence[str] | None = None,
    report: Report | None = None,
) -> Pass:
    """Move each match into a composite function, unless an intermediate is needed outside it.

    Args:
        patterns: In order of priority: `FusionPattern`s, tuples of their arguments, or prefixes
            of names in TVM's pattern registry, such as "cutlass". One prefix may stand alone.
        annotate_codegen: Also move the composites into functions marked for their backend, which
            is the part of the pattern's name before the first dot.
        merge: Let neighbouring composites of one backend share such a function.
        bind_constants: Keep constants inside the composites, in place of passing them.
        entry_functions: The functions to match in. By default, all.
        report: Gets what matched, and why each other match was declined.
    """
    options = core.MatchOptions(bind_constants, entry_functions or [])
    passes = [core.fuse_by_pattern(tvm_ffi.Array(_table(patterns)), options, report)]
    if annotate_codegen:
        mark = tvm.get_global_func("tvmx.transform.MarkRegions")
        passes.append(MergeRegions() if merge else mark())
    return Sequential(passes, name="tvmx.Partition")


def MergeRegions() -> Pass:
    """Merge composites into their backends' regions: TVM's MergeCompositeFunctions, anywhere."""
    return tvm.get_global_func("tvmx.transform.MergeRegions")()


def _table(patterns: Patterns) -> list[FusionPattern]:
    table: list[FusionPattern] = []
    for entry in [patterns] if isinstance(patterns, str) else patterns:
        if isinstance(entry, str):
            table.extend(_registered(entry))
        elif isinstance(entry, tuple):
            table.append(FusionPattern(*entry))
        elif isinstance(entry, FusionPattern):
            table.append(entry)
        else:
            kind = type(entry).__name__
            raise TypeError(f"a pattern must be a FusionPattern, a tuple or a prefix, not {kind}")
    return table


def _registered(prefix: str) -> Sequence[FusionPattern]:
    if table := _TVM_TABLES.get(prefix.partition(".")[0]):
        importlib.import_module(f"tvm.relax.backend.{table}")
    patterns = get_patterns_with_prefix(prefix)
    if not patterns:
        raise ValueError(f"no registered pattern starts with {prefix!r}: import its backend first")
    return patterns
