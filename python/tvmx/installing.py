"""Opt-in: gives unchanged TVM code tvmx's passes."""

from contextlib import ExitStack
from unittest import mock

from tvm import relax
from tvm.ir.transform import Pass

from tvmx import transform
from tvmx.building import get_pipeline, get_zero_pipeline, pipeline_pass
from tvmx.tuning.postproc import replacing_stock_postproc


def install() -> ExitStack:
    """Make tvmx's pipelines and FuseTIR the defaults of `relax.build` and `tvm.compile`.

    Its postproc takes the place of TVM's in MetaSchedule's spaces.

    The change holds from this call on. Used as a context manager, it is undone on exit.
    """

    def zero(*, enable_warning: bool = False) -> Pass:
        return get_zero_pipeline()

    pipelines = {"default": get_pipeline, "default_build": get_pipeline, "zero": zero}
    undo = ExitStack()
    undo.enter_context(mock.patch.dict(relax.pipeline.PIPELINE_MAP, pipelines))
    for module in (relax, relax.pipeline):
        undo.enter_context(mock.patch.object(module, "get_default_pipeline", pipeline_pass))
    undo.enter_context(mock.patch.object(relax.transform._ffi_api, "FuseTIR", transform.FuseTIR))
    undo.enter_context(replacing_stock_postproc())
    return undo
