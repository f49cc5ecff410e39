"""The GPU backend: kernel templates, generic rules, and the passes that apply them."""

import functools

from tvm.target import Target

from tvmx.backend import Backend
from tvmx.cuda.graphs import CaptureGraphs
from tvmx.cuda.host_ops import CopyHostResults
from tvmx.cuda.layouts import outputs_last
from tvmx.cuda.names import NameKernels
from tvmx.cuda.schedule import ScheduleKernels
from tvmx.target import describe_gpu
from tvmx.transform.convolution_layouts import channels_last
from tvmx.transform.fusion_patterns import fusion_patterns
from tvmx.transform.merge_projections import MergeProjections
from tvmx.transform.transposed_convolutions import split_transposed_convolution
from tvmx.transform.widen_fusion import WidenFusion

_TILED_DTYPES = ("float32", "float16", "bfloat16")


def backend(target: Target) -> Backend:
    gpu = describe_gpu(target)
    return Backend(
        rewrites=[
            split_transposed_convolution,
            functools.partial(channels_last, dtypes=_TILED_DTYPES),
            outputs_last,
        ],
        after_rewrites=[MergeProjections(_TILED_DTYPES)],
        patterns=fusion_patterns(_TILED_DTYPES),
        before_fusion=[WidenFusion()],
        schedule=[CopyHostResults(gpu), NameKernels(), ScheduleKernels(gpu)],
        after_planning=[CaptureGraphs(gpu)],
    )
