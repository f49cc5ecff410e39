"""The postproc that makes loops parallel, vector or unrolled only where that is safe."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from unittest import mock

from tvm.s_tir import meta_schedule as ms

from tvmx._native import core

Obstacle, Skips, Step = core.Obstacle, core.Skips, core.Step


def ParallelVectorizeUnroll(skips: core.Skips | None = None) -> ms.Postproc:
    """Stand in for TVM's RewriteParallelVectorizeUnroll, but never drop a candidate.

    A step that is illegal for a block is left out, and counted in `skips` or `Skips.shared()`.
    """
    return core.parallel_vectorize_unroll(skips or Skips.shared())


def made_safe(postprocs: Iterable[ms.Postproc], skips: core.Skips) -> list[ms.Postproc]:
    """Replace the two of TVM's that drop a candidate over one block."""
    ours = {
        ms.postproc.RewriteParallelVectorizeUnroll: core.parallel_vectorize_unroll,
        ms.postproc.RewriteReductionBlock: core.decompose_reductions,
    }
    return [ours[type(p)](skips) if type(p) in ours else p for p in postprocs]


def replacing_stock_postproc() -> AbstractContextManager[object]:
    """Swap the postprocs in the space of each new TuneContext."""
    initialize = ms._ffi_api.TuneContextInitialize

    def initialize_with_ours(context: ms.TuneContext) -> None:
        initialize(context)  # only this gives a space the default postprocs of its target
        space = context.space_generator
        if space is not None and space.postprocs is not None:
            _set_field(space, "postprocs", made_safe(space.postprocs, Skips.shared()))
            initialize(context)

    return mock.patch.object(ms._ffi_api, "TuneContextInitialize", initialize_with_ours)


def _set_field(space: ms.SpaceGenerator, name: str, value: object) -> None:
    """A space cannot be made anew, since Python sees neither its filter nor its function."""
    fields = ms.SpaceGenerator.__tvm_ffi_type_info__.fields
    next(field for field in fields if field.name == name).setter(space, value)
