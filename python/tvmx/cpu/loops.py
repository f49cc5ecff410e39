"""The loops of a nest: which axes merge into one, and how threads split them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tvm import ir

from tvmx.cpu.builder import Builder
from tvmx.cpu.evaluate import offset_of
from tvmx.kernel.index import (
    Env,
    Index,
    ceil_div,
    estimate,
    is_static,
    least,
    product,
    same,
    variables,
)
from tvmx.kernel.nest import Access, Nest, parts

Loops = dict[ir.Var, Index]  # extents by axis, outermost first

# With this many items a thread, an uneven split loses little.
ITEMS_PER_THREAD = 16


def merge_axes(
    b: Builder, nest: Nest, axes: Sequence[ir.Var], value: ir.Var | None = None
) -> Loops:
    """Merge neighbouring axes that every access of a nest, or of one of its values, walks as one.

    The inner axis of a pair takes over both extents, and the outer one is then held at 0.
    """
    accesses = [nest.output, *nest.loads()] if value is None else list(nest.loads(value))
    names = nest.values if value is None else nest.reached(value)
    expressions = (d for d in map(nest.values.get, names) if not isinstance(d, Access))
    named = {var for d in expressions for part in parts(d) for var in variables(part)}
    strides = [offset_of(b, nest, access).strides for access in accesses]

    def walks_as_one(outer: ir.Var, inner: ir.Var, extent: Index) -> bool:
        return not named & {outer, inner} and all(
            outer in s and inner in s and same(s[outer], s[inner] * extent) for s in strides
        )

    loops: Loops = {}
    inner = None
    for axis in reversed(axes):
        if inner is not None and walks_as_one(axis, inner, loops[inner]):
            loops[inner] = product([loops[inner], nest.extents[axis]])
        else:
            inner, loops[axis] = axis, nest.extents[axis]
    return dict(reversed(loops.items()))


def origin(nest: Nest, env: Env) -> dict[ir.Var, Index]:
    """The point at which every axis that `env` leaves open is 0."""
    return {**dict.fromkeys(nest.extents, 0), **env}


def point_at(b: Builder, loops: Loops, flat: Index) -> dict[ir.Var, Index]:
    """The point at a row-major position in some loops."""
    return dict(zip(loops, b.unravel(flat, list(loops.values())), strict=True))


def chunk_size(b: Builder, others: Index, extent: Index, unit: int, work: int) -> Index:
    """How much of an inner loop one item takes, so that the threads have enough items."""
    wanted = ceil_div(ITEMS_PER_THREAD * b.cpu.cores, estimate(others))
    if not work or is_static(wanted, 1):
        return extent
    return b.index(ceil_div(ceil_div(extent, unit), wanted) * unit, "chunk")


@contextmanager
def for_items(
    b: Builder, loops: Loops, steps: Mapping[ir.Var, Index], work: int
) -> Iterator[tuple[dict[ir.Var, Index], dict[ir.Var, Index]]]:
    """Loop over a grid, taking `steps` of some axes at a time, shared among threads.

    Yields an item's first point, and how far it reaches along each stepped axis.
    """
    counts = {
        axis: 1 if steps.get(axis) is extent else b.index(ceil_div(extent, steps.get(axis, 1)))
        for axis, extent in loops.items()
    }
    with b.share(product(counts.values()), work) as (first, count), b.loop(count, first) as item:
        point, reach = point_at(b, counts, item), {}
        for axis, step in steps.items():
            extent = loops[axis]
            point[axis] = 0 if is_static(counts[axis], 1) else point[axis] * step
            even = isinstance(extent, int) and isinstance(step, int) and extent % max(step, 1) == 0
            whole = even or step is extent
            reach[axis] = step if whole else b.index(least(step, extent - point[axis]))
        yield point, reach


def is_ragged(extent: Index, unit: int) -> bool:
    return not (isinstance(extent, int) and extent % unit == 0)
