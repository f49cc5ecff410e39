"""The phases of a build, top to bottom."""

import itertools

from tvm.ir.transform import Pass
from tvm.relax import transform as stock
from tvm.target import Target

from tvmx import cpu, cuda, transform
from tvmx.backend import Backend
from tvmx.driver import Phase
from tvmx.kernel.precision import AllowPrecision, Precision
from tvmx.partition import Partition, RunBackends
from tvmx.records.apply import ApplyRecords
from tvmx.transform.fold_kernels import FoldKernels


def phases(target: Target, precision: Precision = "float32") -> list[Phase]:
    backend = backend_for(target, precision)
    return [
        Phase(
            "normalize",
            # First, since a clash of symbols makes the module ill-formed.
            transform.NormalizeSymbols(),
            # Only the user's kernels are here yet.
            transform.ClassifyKernels(),
            stock.Normalize(),
            transform.DetachClosureShapes(),
            # From here on, no pass meets a local function.
            transform.LiftClosures(),
            transform.ResolveShapes(),
            # These two shield what the program does on the side, before any pass assumes purity.
            # The second makes packed calls impure, which the first would take for writes.
            transform.IsolateWrites(),
            transform.KeepSideEffects(),
            transform.FormDataflow(),
        ),
        Phase(
            "optimize",
            transform.SimplifyGraph(backend.rewrites),
            *backend.after_rewrites,
        ),
        Phase(
            "partition",
            RunBackends(),
            Partition(backend.patterns, annotate_codegen=False, bind_constants=False),
        ),
        Phase(
            "legalize",
            *backend.before_legalizing,
            transform.LegalizeOps(),
            # Lowerings leave aliases and tuples, which would stand between kernels.
            transform.FormDataflow(),
        ),
        Phase(
            "fuse",
            # Each partitioned group becomes one kernel first, so that it can take an epilogue.
            transform.FuseTIR(),
            stock.AnnotateTIROpPattern(),
            transform.MarkElementwise(),
            FoldKernels(cpu.build_for_host),
            *backend.before_fusion,
            transform.SelectInShapes(),
            transform.FuseOps(),
            transform.FuseTIR(),
            # Joins the regions again.
            transform.FormDataflow(),
            AllowPrecision(precision),
        ),
        Phase(
            "schedule",
            *_drop_needless_kernels(),
            ApplyRecords(target),
            *backend.schedule,
        ),
        Phase(
            "lower",
            stock.ToNonDataflow(),
            stock.RemovePurityChecking(),
            stock.CallTIRRewrite(),
            stock.StaticPlanBlockMemory(),
            transform.ScopeStorage(),
            *backend.after_planning,
            stock.LowerAllocTensor(),
            stock.LowerRuntimeBuiltin(),
            stock.ComputePrimValue(),
            transform.PrepareShapeChecks(),
            stock.VMShapeLower(),
            # Only now, since it drops each `match_cast` between symbols, with its check.
            stock.KillAfterLastUse(),
            stock.LowerRuntimeBuiltin(),
            stock.AttachGlobalSymbol(),
        ),
    ]


def phases_before_records(target: Target, precision: Precision = "float32") -> list[Phase]:
    """Return what a build runs before it looks up tuning records. Tuning takes its kernels here."""
    earlier = itertools.takewhile(lambda phase: phase.name != "schedule", phases(target, precision))
    return [*earlier, Phase("schedule", *_drop_needless_kernels())]


def _drop_needless_kernels() -> list[Pass]:
    # A lone reshape becomes a view. It is recognised only while it is unscheduled.
    return [transform.ReshapeToView(), stock.DeadCodeElimination()]


def backend_for(target: Target, precision: Precision = "float32") -> Backend:
    if target.kind.name == "llvm":
        return cpu.backend(target, precision)
    if "gpu" in target.keys:
        return cuda.backend(target)
    return Backend()
