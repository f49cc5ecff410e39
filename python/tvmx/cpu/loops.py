"""How threads split the loops of a nest."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tvm import ir

from tvmx.cpu.builder import Builder
from tvmx.kernel.axes import Loops, point_at
from tvmx.kernel.index import (
    Index,
    ceil_div,
    estimate,
    is_static,
    least,
    product,
)

# With this many items a thread, an uneven split loses little.
ITEMS_PER_THREAD = 16


def chunk_size(
    b: Builder, others: Index, extent: Index, unit: int, work: int, items: int = ITEMS_PER_THREAD
) -> Index:
    """How much of an inner loop one item takes, so that each thread has so many items."""
    wanted = ceil_div(items * b.cpu.cores, estimate(others))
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
            if is_static(counts[axis], 1):
                reach[axis] = extent
            else:
                reach[axis] = step if even else b.index(least(step, extent - point[axis]))
        yield point, reach
