"""The rule for any kernel in stage form: parallel outer loops and vector inner ones."""

from collections.abc import Sequence

from tvm import ir

from tvmx.cpu.builder import Builder
from tvmx.cpu.maps import emit_map
from tvmx.cpu.reductions import emit_reduction
from tvmx.cpu.tile import line_length
from tvmx.kernel.builder import Memory
from tvmx.kernel.index import (
    Env,
    ceil_div,
    estimate,
    is_static,
    product,
    quotient,
    row_major,
    same,
    same_shape,
)
from tvmx.kernel.nest import Nest
from tvmx.kernel.sharing import SharedAxis, extent_of, shared_axes
from tvmx.kernel.stages import Tensor


def emit_nest(b: Builder, nest: Nest, env: Env, work: int = 0) -> None:
    """Fill a nest's output along the axes that `env` leaves open, on threads if `work` is large."""
    (emit_map if nest.reduction is None else emit_reduction)(b, nest, env, work)


def row_axes(b: Builder, nests: Sequence[Nest]) -> list[SharedAxis]:
    """The shared axes, if it pays to run all nests on one row at a time, while it is in cache."""
    if len(nests) < 2:
        return []
    rank = max(len(nest.extents) for nest in nests)
    widest = [nest for nest in nests if len(nest.extents) == rank]
    shared = [s for s in shared_axes(nests) if not any(_holds_lanes(n, s[n]) for n in widest)]
    return shared if estimate(product(map(extent_of, shared))) >= b.cpu.cores else []


def _holds_lanes(nest: Nest, axis: ir.Var) -> bool:
    """Whether an axis is the contiguous one of the nest's largest tensor."""
    largest = max([nest.output, *nest.loads()], key=lambda x: estimate(product(x.tensor.shape)))
    return is_static(nest.offset(largest).strides.get(axis, 0), 1)


def emit_rows(b: Builder, nests: Sequence[Nest], shared: Sequence[SharedAxis]) -> None:
    extents = [extent_of(axis) for axis in shared]
    with b.share(product(extents), sum(nest.work() for nest in nests)) as (first, count):
        allocate_slices(b, nests, shared)
        with b.loop(count, first, "row") as row:
            coords = b.unravel(row, extents)
            for nest in nests:
                emit_nest(b, nest, {axis[nest]: i for axis, i in zip(shared, coords, strict=True)})


def allocate_slices(
    b: Builder,
    nests: Sequence[Nest],
    single: Sequence[SharedAxis],
    block: SharedAxis | None = None,
    height: int = 1,
) -> None:
    """Give each intermediate scratch for one position of some axes, and `height` of another."""
    for position, nest in enumerate(nests):
        tensor = nest.output.tensor
        if tensor.param is not None:
            continue
        if (source := _overwritable(nest, nests[position + 1 :])) is not None:
            b.memories[tensor] = b.memories[source]
            continue
        kept = {axis[nest]: 1 for axis in single} | ({block[nest]: height} if block else {})
        shape = [kept.get(i, n) for i, n in zip(nest.output.coords, tensor.shape, strict=True)]
        if block and nest.axes[-1] not in kept:
            # Each row starts a cache line. An odd count of lines spreads the rows over the sets.
            last = max(dim for dim, extent in enumerate(shape) if not is_static(extent, 1))
            line = line_length(tensor.dtype)
            shape[last] = (quotient(ceil_div(shape[last], line), 2) * 2 + 1) * line
        strides = [
            0 if is_static(n, 1) else s for n, s in zip(shape, row_major(shape), strict=True)
        ]
        b.memories[tensor] = Memory(b.scratch(product(shape), tensor.dtype, "slice"), strides)


def _overwritable(nest: Nest, later: Sequence[Nest]) -> Tensor | None:
    """An intermediate that a map is the last to read, and only where it writes."""
    output, loads = nest.output, list(nest.loads())
    needed = {load.tensor for other in later for load in other.loads()}
    for load in loads if nest.reduction is None else ():
        source = load.tensor
        alike = source.dtype == output.tensor.dtype and same_shape(
            source.shape, output.tensor.shape
        )
        free = source.param is None and source not in needed
        alone = sum(other.tensor is source for other in loads) == 1
        if alike and free and alone and all(map(same, load.coords, output.coords)):
            return source
    return None
