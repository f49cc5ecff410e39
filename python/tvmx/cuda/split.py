"""Splits a long reduction with few results in two, so that many blocks can share it."""

from dataclasses import replace

from tvm import ir, tirx

from tvmx.cuda.builder import Builder
from tvmx.cuda.evaluate import identity
from tvmx.kernel.index import Index
from tvmx.kernel.nest import Access, Definition, Nest, Reduction
from tvmx.kernel.stages import Tensor, dtype_of

MAX_PARTS = 64


def parts_for(cores: int, blocks: int, steps: int, min_steps: int) -> int:
    """Into how many parts to cut `steps`, so that there are enough blocks and each has work."""
    return max(min(cores // max(blocks, 1), steps // min_steps, MAX_PARTS), 1)


def split_reduction(b: Builder, nest: Nest, parts: int) -> tuple[Nest, ir.Var, Nest]:
    """Return a nest that stores partial results, its axis of parts, and a nest that finishes.

    Which terms belong to which part is up to whoever emits the first nest.
    """
    reduction = nest.reduction
    assert reduction is not None
    part, partial = tirx.Var("part", "int64"), tirx.Var("partial", dtype_of(reduction.term))
    extents = {part: parts} | {axis: nest.extents[axis] for axis in nest.axes}
    tensor = Tensor(partial, tuple(extents.values()), dtype_of(partial), None)
    b.allocate(tensor)
    stored = Access(tensor, tuple(extents))
    starting = replace(reduction, init=identity(reduction))
    first = _nest(stored, nest, extents | nest.extents, reduction.result, starting, {})
    finishing = replace(reduction, axes=[part], term=partial)
    return first, part, _nest(nest.output, nest, extents, nest.value, finishing, {partial: stored})


def _nest(
    output: Access,
    like: Nest,
    extents: dict[ir.Var, Index],
    value: ir.Var,
    reduction: Reduction,
    more: dict[ir.Var, Definition],
) -> Nest:
    values = like.values | more | {reduction.result: reduction}
    nest = Nest(output, like.axes, extents, value, values, reduction)
    needed = nest.reached(value)
    nest.values = {name: definition for name, definition in values.items() if name in needed}
    return nest
