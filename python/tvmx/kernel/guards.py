"""Makes a `Select` read only the side that it picks, where the other may be out of bounds.

TVM's simplifier counts on that: under `Select(i < 0, ...)` it turns `x[max(i, 0)]` into `x[i]`.
"""

from dataclasses import replace

import tvm_ffi
from tvm import ir, tirx

from tvmx.kernel.index import Index, as_index, is_static, same
from tvmx.kernel.stages import Stage, StagedKernel
from tvmx.kernel.walk import nodes


def with_guarded_selects(kernel: StagedKernel) -> StagedKernel:
    return replace(kernel, stages=[_guarded(stage) for stage in kernel.stages])


def _guarded(stage: Stage) -> Stage:
    extents = dict(zip(stage.axes, stage.tensor.shape, strict=True)) | stage.reduced

    def is_inside(index: Index, extent: Index) -> bool:
        if isinstance(index, int):
            return is_static(extent) and 0 <= index < extent
        return index in extents and same(extents[index], extent)

    def guard(select: tirx.Select) -> ir.Expr:
        sides = [select.true_value, select.false_value]
        for load in nodes(sides, ir.TensorLoad):
            shape = map(as_index, load.source.ty.shape)
            if not all(map(is_inside, map(as_index, load.indices), shape)):
                return tirx.if_then_else(select.condition, *sides)
        return select

    return replace(stage, value=tvm_ffi.structural_map(stage.value, (tirx.Select, guard)))
