"""The rule for any kernel in stage form: parallel outer loops and vector inner ones."""

from collections.abc import Sequence

from tvm import ir

from tvmx.cpu.builder import Builder, Memory
from tvmx.cpu.maps import emit_map
from tvmx.cpu.reductions import emit_reduction
from tvmx.kernel.index import Env, Index, estimate, is_static, product, row_major
from tvmx.kernel.nest import Nest
from tvmx.kernel.sharing import SharedAxis, extent_of, shared_axes


def emit_nest(b: Builder, nest: Nest, env: Env, work: int = 0) -> None:
    """Fill a nest's output along the axes that `env` leaves open, on threads if `work` is large."""
    (emit_map if nest.reduction is None else emit_reduction)(b, nest, env, work)


def row_axes(b: Builder, nests: Sequence[Nest]) -> list[SharedAxis]:
    """The shared axes, if it pays to run all nests on one row at a time, while it is in cache."""
    if len(nests) < 2:
        return []
    rank = max(len(nest.extents) for nest in nests)
    widest = [nest for nest in nests if len(nest.extents) == rank]
    # The innermost axis of a full-size nest is where its lanes go.
    shared = [
        axis
        for axis in shared_axes(nests)
        if not any(n.reduction is None and axis[n].same_as(n.axes[-1]) for n in widest)
    ]
    return shared if estimate(product(map(extent_of, shared))) >= b.cpu.cores else []


def emit_rows(b: Builder, nests: Sequence[Nest], shared: Sequence[SharedAxis]) -> None:
    extents = [extent_of(axis) for axis in shared]
    with b.share(product(extents), sum(nest.work() for nest in nests)) as (first, count):
        for nest in nests:
            if nest.output.tensor.param is None:
                b.memories[nest.output.tensor] = slice_memory(b, nest, {a[nest]: 1 for a in shared})
        with b.loop(count, first, "row") as row:
            coords = b.unravel(row, extents)
            for nest in nests:
                emit_nest(b, nest, {axis[nest]: i for axis, i in zip(shared, coords, strict=True)})


def slice_memory(b: Builder, nest: Nest, kept: dict[ir.Var, int]) -> Memory:
    """Scratch for a slice of a nest's output, with `kept` positions along some axes."""
    tensor = nest.output.tensor
    shape: list[Index] = [
        kept.get(coord, extent)
        for coord, extent in zip(nest.output.coords, tensor.shape, strict=True)
    ]
    strides = [0 if is_static(n, 1) else s for n, s in zip(shape, row_major(shape), strict=True)]
    return Memory(b.scratch(product(shape), tensor.dtype, "slice"), strides)
