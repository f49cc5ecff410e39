"""A drop-in for TVM's `relax.build` that is right and fast with no tuning."""

from tvmx import _native  # noqa: F401 - first, so that an unsupported TVM gets its message

# isort: split
from tvm import relax

from tvmx import transform, tuning
from tvmx.building import build, get_pipeline, get_zero_pipeline
from tvmx.compiling import compile
from tvmx.driver import dump_phases
from tvmx.errors import CompileError
from tvmx.explaining import explain
from tvmx.frontend.imported import ModelError
from tvmx.installing import install
from tvmx.kernel.report import KernelReport
from tvmx.partition import partition
from tvmx.runtime.model import Model, load
from tvmx.tuning.tuner import tune

__all__ = [
    "CompileError",
    "KernelReport",
    "Model",
    "ModelError",
    "build",
    "compile",
    "dump_phases",
    "explain",
    "get_pipeline",
    "install",
    "load",
    "partition",
    "transform",
    "tune",
    "tuning",
]

relax.register_pipeline("tvmx")(get_pipeline)
relax.register_pipeline("tvmx_zero")(get_zero_pipeline)
