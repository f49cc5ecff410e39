"""The GPU backend."""

from tvm.relax import transform as stock
from tvm.target import Target

from tvmx.backend import Backend
from tvmx.cuda.schedule import ScheduleKernels


def backend(target: Target) -> Backend:
    return Backend(schedule=[ScheduleKernels(target)], after_planning=[stock.RewriteCUDAGraph()])
