"""Graph passes. Each is an ordinary TVM Pass, usable alone."""

from tvmx.legalize import LegalizeOps, ResolveShapes
from tvmx.transform.check_cpu import CheckCpu
from tvmx.transform.choices_in_shapes import SelectInShapes
from tvmx.transform.closure_shapes import DetachClosureShapes
from tvmx.transform.compile_kernels import CompileKernels
from tvmx.transform.isolate_writes import IsolateWrites
from tvmx.transform.mark_elementwise import MarkElementwise
from tvmx.transform.native import (
    ClassifyKernels,
    FormDataflow,
    FuseOps,
    FuseTIR,
    KeepSideEffects,
    LiftClosures,
    NormalizeSymbols,
    PrepareShapeChecks,
    ReshapeToView,
    ScopeStorage,
)
from tvmx.transform.simplify_graph import SimplifyGraph

__all__ = [
    "CheckCpu",
    "ClassifyKernels",
    "CompileKernels",
    "DetachClosureShapes",
    "FormDataflow",
    "FuseOps",
    "FuseTIR",
    "IsolateWrites",
    "KeepSideEffects",
    "LegalizeOps",
    "LiftClosures",
    "MarkElementwise",
    "NormalizeSymbols",
    "PrepareShapeChecks",
    "ReshapeToView",
    "ResolveShapes",
    "ScopeStorage",
    "SelectInShapes",
    "SimplifyGraph",
]
