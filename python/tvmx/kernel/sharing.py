"""Finds the outer axes that all nests of a kernel can loop over together."""

from collections.abc import Sequence

from tvm import ir

from tvmx.kernel.index import Index, same
from tvmx.kernel.nest import Nest

# One axis of each nest.
SharedAxis = dict[Nest, ir.Var]


def shared_axes(nests: Sequence[Nest]) -> list[SharedAxis]:
    """The axes along which each nest needs only the same slice of the nests before it."""
    found = (_trace_back(nests, axis) for axis in nests[-1].axes)
    return [shared for shared in found if shared is not None]


def extent_of(shared: SharedAxis) -> Index:
    nest, axis = next(iter(shared.items()))
    return nest.extents[axis]


def _trace_back(nests: Sequence[Nest], start: ir.Var) -> SharedAxis | None:
    producers = {nest.output.tensor: nest for nest in nests}
    shared = {nests[-1]: start}
    for nest in reversed(nests):
        if (axis := shared.get(nest)) is None:
            return None
        for load in nest.loads():
            if (producer := producers.get(load.tensor)) is None:
                continue
            matches = [
                theirs
                for ours, theirs in zip(load.coords, producer.output.coords, strict=True)
                if isinstance(ours, ir.Var) and ours.same_as(axis)
            ]
            if len(matches) != 1 or not same(producer.extents[matches[0]], nest.extents[axis]):
                return None
            if not shared.setdefault(producer, matches[0]).same_as(matches[0]):
                return None
    return shared
