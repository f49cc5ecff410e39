"""The CPU backend: kernel templates, generic rules, and the passes that apply them."""

from tvm.target import Target

from tvmx.backend import Backend
from tvmx.cpu.fold_kernels import FoldKernels
from tvmx.cpu.layout import channels_last, split_transposed_convolution
from tvmx.cpu.patterns import fusion_patterns
from tvmx.cpu.schedule import ScheduleKernels
from tvmx.cpu.widen_fusion import WidenFusion
from tvmx.target import describe_cpu


def backend(target: Target) -> Backend:
    return Backend(
        rewrites=[split_transposed_convolution, channels_last],
        patterns=fusion_patterns(),
        before_fusion=[FoldKernels(), WidenFusion()],
        schedule=[ScheduleKernels(describe_cpu(target))],
    )
