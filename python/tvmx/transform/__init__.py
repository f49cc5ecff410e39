"""Graph passes. Each is an ordinary TVM Pass, usable alone."""

from tvmx.legalize import LegalizeOps, ResolveShapes
from tvmx.transform.check_cpu import CheckCpu
from tvmx.transform.isolate_writes import IsolateWrites
from tvmx.transform.mark_elementwise import MarkElementwise
from tvmx.transform.native import (
    CheckWeights,
    ClassifyKernels,
    FormDataflow,
    FuseOps,
    FuseTIR,
    KeepSideEffects,
    LiftClosures,
    NormalizeSymbols,
    ReshapeToView,
    ScopeStorage,
)
from tvmx.transform.simplify_graph import SimplifyGraph

__all__ = ["SimplifyGraph", "MarkElementwise", 
    "CheckCpu",
    "CheckWeights",
    "ClassifyKernels",
    "FormDataflow",
    "FuseOps",
    "FuseTIR",
    "IsolateWrites",
    "KeepSideEffects",
    "LegalizeOps",
    "LiftClosures",
    "NormalizeSymbols",
    "ReshapeToView",
    "ResolveShapes",
    "ScopeStorage",
]
