"""The loops of a nest: which axes merge into one, and which one splits into groups."""

from collections.abc import Sequence

from tvm import ir, tirx

from tvmx.kernel.builder import Memory, StatementBuilder
from tvmx.kernel.index import Env, Index, as_index, is_static, product, same, variables
from tvmx.kernel.nest import Access, Nest, Offset, parts
from tvmx.kernel.stages import subexpressions

Loops = dict[ir.Var, Index]  # extents by axis, outermost first


def offset_of(b: StatementBuilder, nest: Nest, access: Access) -> Offset:
    memory: Memory | None = b.memories.get(access.tensor)
    return nest.offset(access, memory.strides if memory else None)


def merge_axes(
    b: StatementBuilder, nest: Nest, axes: Sequence[ir.Var], value: ir.Var | None = None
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


def point_at(b: StatementBuilder, loops: Loops, flat: Index) -> dict[ir.Var, Index]:
    """The point at a row-major position in some loops."""
    return dict(zip(loops, b.unravel(flat, list(loops.values())), strict=True))


def is_ragged(extent: Index, unit: int) -> bool:
    return not (isinstance(extent, int) and extent % unit == 0)


def with_group_axis(nest: Nest, smallest: int) -> Nest | None:
    """A grouped convolution with its channels cut into the groups, if they are large enough."""
    if nest.reduction is None or not nest.axes:
        return None
    column = nest.axes[-1]
    coords = (c for load in nest.loads(nest.reduction.term) for c in load.coords)
    for node in (node for c in coords if not is_static(c) for node in subexpressions(c)):
        if isinstance(node, tirx.FloorDiv) and node.a.same_as(column):
            size = as_index(node.b)
            if isinstance(size, int) and not is_ragged(nest.extents[column], size):
                return nest.split(column, size) if size >= smallest else None
    return None
