"""Nests without a reduction: elementwise maps, copies, gathers and transposes."""

from tvm import ir, tirx

from tvmx.cpu.blocks import Span, is_transposed, read_block
from tvmx.cpu.builder import Builder
from tvmx.cpu.evaluate import Point, output_lanes
from tvmx.cpu.loops import ITEMS_PER_THREAD, chunk_size, for_items
from tvmx.cpu.pieces import pieces_along
from tvmx.cpu.tile import line_length
from tvmx.cpu.vector_math import has_vector_code
from tvmx.cpu.vectors import Lanes, for_vectors
from tvmx.kernel.axes import Loops, is_ragged, merge_axes, offset_of, origin
from tvmx.kernel.index import (
    Env,
    Index,
    as_index,
    estimate,
    is_static,
    product,
    quotient,
)
from tvmx.kernel.nest import Nest
from tvmx.kernel.stages import subexpressions

# A smaller map is not worth the code of its pieces.
MIN_CUT_SIZE = 256
# A guard that stays the same for so many elements costs nothing.
MAX_CUT_RUN = 32
MIN_PAIRS = 4  # of vectors in a row, for a loop of their own
MAX_SQUARE = 16  # rows of a transposed block, since more would not fit the registers


def emit_map(b: Builder, nest: Nest, env: Env, work: int) -> None:
    """Fill a nest's output along the axes that `env` leaves open."""
    free = [axis for axis in nest.axes if axis not in env]
    for position in reversed(range(len(free) if estimate(nest.size()) >= MIN_CUT_SIZE else 0)):
        if estimate(nest.size(free[position + 1 :])) >= MAX_CUT_RUN:
            break
        if pieces := pieces_along(nest, free[position]):
            _emit_pieces(b, nest, pieces, free[:position], env, work)
            return
    _emit_whole(b, nest, env, work)


def _emit_pieces(
    b: Builder, nest: Nest, pieces: list[Nest], outer: list[ir.Var], env: Env, work: int
) -> None:
    """Fill the pieces in turn for each point of the outer axes, unless those are needed whole."""
    loops, inner = merge_axes(b, nest, outer), nest.axes[-1]
    lanes = output_lanes(b, nest, inner, nest.extents[inner])
    has_few_rows = estimate(nest.size(outer)) < ITEMS_PER_THREAD
    if has_few_rows or _axis_across(b, nest, loops, inner, lanes) is not None:
        for piece in pieces:
            _emit_whole(b, piece, env, work and piece.work())
        return
    with for_items(b, loops, {}, work) as (point, _):
        for piece in pieces:
            _emit_whole(b, piece, {**env, **dict.fromkeys(outer, 0), **point}, work=0)


def _emit_whole(b: Builder, nest: Nest, env: Env, work: int) -> None:
    if nest.axes and nest.axes[-1] not in env:
        nest = _with_period_axis(nest, b.cpu.lanes())
    loops = merge_axes(b, nest, [axis for axis in nest.axes if axis not in env])
    env = origin(nest, env)
    if not loops:
        Point(b, nest, env).store_output()
        return
    *outer, inner = loops
    lanes = output_lanes(b, nest, inner, loops[inner])
    square = Lanes(min(lanes.count, MAX_SQUARE))
    across = _axis_across(b, nest, {axis: loops[axis] for axis in outer}, inner, square)
    others = product(loops[axis] for axis in outer)
    steps = {inner: chunk_size(b, others, loops[inner], lanes.count, work)}
    if across is not None:
        steps[across] = max(square.count, line_length(nest.output.tensor.dtype))
    with for_items(b, loops, steps, work) as (point, reach):
        at = env | point
        if across is None:
            _fill_row(Point(b, nest, at, inner, lanes), inner, reach[inner], loops[inner])
            return

        def put(row: Index, column: Index, vector: ir.Expr, used: Lanes) -> None:
            moved = {across: at[across] + row, inner: at[inner] + column}
            Point(b, nest, at | moved, inner, used).store(vector)

        rows, columns = (Span(axis, at[axis], reach[axis]) for axis in (across, inner))
        read_block(b, nest, nest.value, at, rows, columns, square, put)


def _axis_across(
    b: Builder, nest: Nest, outer: Loops, inner: ir.Var, lanes: Lanes
) -> ir.Var | None:
    """The outer axis along which to read vectors, if that is better than along the inner one."""
    spans = (Span(axis, 0, extent) for axis, extent in outer.items())
    return next(
        (s.axis for s in spans if is_transposed(b, nest, nest.value, s, inner, lanes)), None
    )


def _fill_row(start: Point, axis: ir.Var, count: Index, extent: Index) -> None:
    """Fill `count` places from a point on, along an axis of this extent."""
    b, nest, lanes = start.b, start.nest, start.lanes

    def point(column: Index, used: Lanes) -> Point:
        return Point(b, nest, {**start.env, axis: start.env[axis] + column}, axis, used)

    def fill(column: Index, used: Lanes) -> None:
        point(column, used).store_output()

    def cover(count: Index, lanes: Lanes, ragged: bool) -> None:
        done: Index = 0
        if _is_long_chain(b, nest, axis, lanes) and estimate(extent) >= MIN_PAIRS * 2 * lanes.count:
            wide = Lanes(2 * lanes.count)
            done = b.index(quotient(count, wide.count) * wide.count)
            for_vectors(b, count, wide, fill, ragged=False)
        for_vectors(b, count - done, lanes, lambda column, used: fill(done + column, used), ragged)

    starts_anywhere = all(axis in offset_of(b, nest, load).strides for load in nest.loads())
    if not (starts_anywhere and isinstance(count, int) and count > 0 and count % lanes.count):
        cover(count, lanes, is_ragged(extent, lanes.count))
        return
    # A last vector that overlaps is faster than a mask. It goes first, in case the map is in place.
    lanes = Lanes(min(lanes.count, 1 << count.bit_length() - 1))
    last = point(count - lanes.count, lanes)
    value = last.value(nest.value)
    cover(count - 1, lanes, ragged=False)
    last.store(value)


def _is_long_chain(b: Builder, nest: Nest, axis: ir.Var, lanes: Lanes) -> bool:
    """Whether to interleave two vectors, as a function such as exp otherwise waits on itself."""
    values = (value for value in nest.values.values() if isinstance(value, ir.Expr))
    calls = [
        node for value in values for node in subexpressions(value) if isinstance(node, ir.Call)
    ]
    strides = (offset_of(b, nest, load).strides.get(axis) for load in nest.loads())
    is_plain = all(isinstance(stride, int) and stride in (0, 1) for stride in strides)
    # Nothing has been measured on other vector sizes.
    is_avx2 = b.cpu.isa.name == "avx2" and lanes.count > 1
    return is_avx2 and is_plain and bool(calls) and all(map(has_vector_code, calls))


def _with_period_axis(nest: Nest, lanes: int) -> Nest:
    """Cut the last axis where an operand repeats along it, if that is in mid-vector."""
    axis = nest.axes[-1]
    coords = (c for load in nest.loads() for c in load.coords if not is_static(c))
    for node in (node for c in coords for node in subexpressions(c)):
        if isinstance(node, tirx.FloorMod) and node.a.same_as(axis):
            period = as_index(node.b)
            is_odd = isinstance(period, int) and period > lanes and period % lanes
            if is_odd and not is_ragged(nest.extents[axis], estimate(period)):
                return nest.split(axis, estimate(period))
    return nest
