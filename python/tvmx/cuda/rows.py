"""The rule for nests that need only one row of each other, as in a norm or a softmax.

They share one launch. A team takes a row through all of them, with its statistics in registers.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from tvm import DataType, ir

from tvmx.cuda.builder import VECTOR_BYTES, Builder
from tvmx.cuda.evaluate import LANES, Run
from tvmx.cuda.generic import (
    ITEMS_PER_MEMBER,
    compute_alone,
    reads_along_reduction,
    reduce_in_team,
)
from tvmx.cuda.spread import spread
from tvmx.cuda.teams import Member, teams_for
from tvmx.kernel.axes import origin
from tvmx.kernel.builder import Memory
from tvmx.kernel.index import Env, Index, estimate, is_static, product, row_major
from tvmx.kernel.nest import Nest
from tvmx.kernel.sharing import SharedAxis, extent_of, shared_axes
from tvmx.kernel.stages import Tensor

# Fewer rows than this leave most of the GPU idle, which pays only while they are short.
MIN_ROWS = 32
MAX_LONE_ROW = 2**14
# What a team's total may take of shared memory, for each thread.
_PARTIAL_BYTES = 8


def emit_rows(b: Builder, nests: Sequence[Nest], exported: Collection[Tensor]) -> str | None:
    """Emit the nests and say how, or decline. Later launches read the `exported` tensors."""
    shared = shared_axes(nests)
    extents = [extent_of(axis) for axis in shared]
    rows = estimate(product(extents))
    length = max(estimate(nest.size()) for nest in nests) // max(rows, 1)
    reductions = [nest for nest in nests if nest.reduction is not None]
    is_known = all(is_static(nest.size()) for nest in nests)
    if not reductions or not (rows >= MIN_ROWS or (is_known and length <= MAX_LONE_ROW)):
        return None
    adjacent = reads_along_reduction(b, reductions[0])
    teams = teams_for(b, rows, length // (LANES * ITEMS_PER_MEMBER), adjacent)
    room = b.gpu.shared_bytes - len(reductions) * teams.threads * _PARTIAL_BYTES
    if room < 0:
        return None
    with teams.launch(b, product(extents)) as (row, member):
        in_registers = set()
        for nest in nests:
            tensor, kept = nest.output.tensor, {axis[nest]: 1 for axis in shared}
            size, strides = slice_layout(nest, kept)
            if tensor.param is not None or tensor in exported:
                b.allocate(tensor)
            elif len(kept) == len(nest.axes):
                b.memories[tensor] = Memory(b.registers(1, tensor.dtype, "statistic"), strides)
                in_registers.add(tensor)
            elif (
                isinstance(size, int) and (used := shared_size(size * teams.count, tensor)) <= room
            ):
                room -= used
                buffer = b.shared(size * teams.count, tensor.dtype, "rows")
                b.memories[tensor] = Memory(buffer, strides, member.team * size)
            else:
                b.allocate(tensor)
        coords = b.unravel(row, extents)
        for nest in nests:
            emit_row(member, nest, fixed(nest, shared, coords), nest.output.tensor in in_registers)
            if nest is not nests[-1] and nest.output.tensor not in in_registers:
                b.barrier()
    return f"row by row, {teams}"


def emit_row(member: Member, nest: Nest, env: Env, for_everyone: bool = False) -> None:
    """Fill a nest's output along the axes that `env` leaves open.

    If there are none, either one member stores the result, or each stores it for itself.
    """
    b, start = member.b, origin(nest, env)
    if open_axes := [axis for axis in nest.axes if axis not in env]:
        outputs = spread(b, nest, open_axes, nest.output if nest.reduction is None else None)
        with member.share(outputs.items) as item:
            compute_alone(outputs.run(b, start, item))
        return
    run = Run(b, nest, start)
    total = None if nest.reduction is None else reduce_in_team(member, run)
    with b.when(member.active), b.when(for_everyone or b.below(member.rank, 1)):
        run.store_output(total)


def fixed(nest: Nest, shared: Sequence[SharedAxis], coords: Sequence[Index]) -> dict[ir.Var, Index]:
    return {axis[nest]: coord for axis, coord in zip(shared, coords, strict=True)}


def slice_layout(nest: Nest, kept: Mapping[ir.Var, int]) -> tuple[Index, list[Index]]:
    """The size and strides of a nest's output, cut down to so many positions of some axes."""
    pairs = zip(nest.output.coords, nest.output.tensor.shape, strict=True)
    shape = [kept.get(axis, extent) for axis, extent in pairs]
    strides = [0 if is_static(n, 1) else s for n, s in zip(shape, row_major(shape), strict=True)]
    return product(shape), strides


def shared_size(count: int, tensor: Tensor) -> int:
    return math.ceil(count * DataType(tensor.dtype).itemsize / VECTOR_BYTES) * VECTOR_BYTES
