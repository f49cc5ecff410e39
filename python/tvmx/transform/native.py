"""The passes that are written in C++."""

import tvm
from tvm.ir.transform import Pass

from tvmx import _native  # noqa: F401 - registers the global functions


def FuseTIR() -> Pass:
    """Turn each call of a primitive function into a call of one kernel.

    Unlike TVM's pass of this name, it fuses kernels that disagree on index types or on symbols:
    each is specialised to the shapes at the call site. The result can be fused again.

    A group is inlined instead if it holds anything but kernel calls, a scheduled kernel or one
    with no root block, or a shape that can only be checked at run time. Buffers that cannot agree
    raise a ValueError that names the kernels.
    """
    return tvm.get_global_func("tvmx.transform.FuseTIR")()


def FuseOps() -> Pass:
    """Run TVM's FuseOps, made safe for tuples, `match_cast`, `if`, writes and long graphs."""
    return tvm.get_global_func("tvmx.transform.FuseOps")()


def PrepareShapeChecks() -> Pass:
    """Remove what VMShapeLower fails on: weights with no shape, and shapes inside `match_cast`."""
    return tvm.get_global_func("tvmx.transform.PrepareShapeChecks")()


def ClassifyKernels() -> Pass:
    """Mark kernels that have a schedule, or statements outside blocks, as not to be fused."""
    return tvm.get_global_func("tvmx.transform.ClassifyKernels")()


def FormDataflow() -> Pass:
    """Drop aliases and dead bindings, and make each run of pure bindings a dataflow block."""
    return tvm.get_global_func("tvmx.transform.FormDataflow")()


def KeepSideEffects() -> Pass:
    """Keep packed and in-place calls, in order, even if declared pure and unused."""
    return tvm.get_global_func("tvmx.transform.KeepSideEffects")()


def LiftClosures() -> Pass:
    """Move local functions to the module. Their variables become closures of the same type."""
    return tvm.get_global_func("tvmx.transform.LiftClosures")()


def NormalizeSymbols() -> Pass:
    """Make each public function's symbol its name, and make Relax functions public."""
    return tvm.get_global_func("tvmx.transform.NormalizeSymbols")()


def ReshapeToView() -> Pass:
    """Replace a kernel that only copies a tensor in order with a view, where that is safe."""
    return tvm.get_global_func("tvmx.transform.ReshapeToView")()


def ScopeStorage() -> Pass:
    """After StaticPlanBlockMemory, allocate again any storage that an `if` hides from its user."""
    return tvm.get_global_func("tvmx.transform.ScopeStorage")()
