"""The CPU backend: kernel templates, generic rules, and the passes that apply them."""

import functools

from tvm import tirx
from tvm.runtime import Module
from tvm.target import Target

from tvmx.backend import Backend
from tvmx.cpu.bfloat16 import BFLOAT16
from tvmx.cpu.builder import MIN_PARALLEL_WORK
from tvmx.cpu.early_rounding import RoundOperandsEarly
from tvmx.cpu.schedule import ScheduleKernels, schedule_kernel
from tvmx.kernel.precision import Precision
from tvmx.target import describe_cpu, resolve_target
from tvmx.transform.convolution_layouts import channels_last
from tvmx.transform.fusion_patterns import fusion_patterns
from tvmx.transform.native import FormDataflow
from tvmx.transform.transposed_convolutions import split_transposed_convolution
from tvmx.transform.widen_fusion import WidenFusion

_FLOATS = ("bfloat16", "float16", "float32", "float64")


def backend(target: Target, precision: Precision) -> Backend:
    cpu = describe_cpu(target)
    has_pairs = precision == BFLOAT16 and cpu.bfloat16_dot is not None
    return Backend(
        rewrites=[split_transposed_convolution, functools.partial(channels_last, dtypes=_FLOATS)],
        patterns=fusion_patterns(_FLOATS),
        before_legalizing=[RoundOperandsEarly(), FormDataflow()] if has_pairs else [],
        before_fusion=[WidenFusion(MIN_PARALLEL_WORK)],
        schedule=[ScheduleKernels(cpu)],
    )


def build_for_host(kernel: tirx.PrimFunc) -> Module:
    host = resolve_target("llvm")
    return tirx.build(schedule_kernel(kernel, describe_cpu(host)).func, host)
