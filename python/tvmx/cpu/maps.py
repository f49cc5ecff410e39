"""Nests without a reduction: elementwise maps, copies, gathers and transposes."""

from collections.abc import Callable
from dataclasses import dataclass

from tvm import ir, tirx

from tvmx.cpu import vectors
from tvmx.cpu.builder import Builder
from tvmx.cpu.evaluate import Point, lane_stride, lanes_for
from tvmx.cpu.loops import chunk_size, for_items
from tvmx.cpu.vectors import SCALAR, Lanes, for_vectors
from tvmx.kernel.axes import is_ragged, merge_axes, offset_of, origin
from tvmx.kernel.index import Env, Index, as_index, ceil_div, estimate, is_static, least, product
from tvmx.kernel.nest import Nest
from tvmx.kernel.stages import dtype_of, subexpressions

# Takes a row and a column within a block, and the vector that starts there.
Sink = Callable[[Index, Index, ir.Expr, Lanes], None]


@dataclass(frozen=True)
class Span:
    axis: ir.Var
    first: Index
    count: Index


def emit_map(b: Builder, nest: Nest, env: Env, work: int) -> None:
    """Fill a nest's output along the axes that `env` leaves open."""
    if nest.axes and nest.axes[-1] not in env:
        nest = _with_period_axis(nest, b.cpu.lanes())
    loops = merge_axes(b, nest, [axis for axis in nest.axes if axis not in env])
    env = origin(nest, env)
    if not loops:
        Point(b, nest, env).store_output()
        return
    *outer, inner = loops
    lanes = output_lanes(b, nest, inner, loops[inner])
    spans = (Span(axis, 0, loops[axis]) for axis in outer)
    across = next(
        (s.axis for s in spans if is_transposed(b, nest, nest.value, s, inner, lanes)), None
    )
    others = product(loops[axis] for axis in outer)
    steps = {inner: chunk_size(b, others, loops[inner], lanes.count, work)}
    if across is not None:
        steps[across] = lanes.count
    with for_items(b, loops, steps, work) as (point, reach):
        at = env | point
        if across is None:

            def fill(column: Index, used: Lanes) -> None:
                Point(b, nest, at | {inner: at[inner] + column}, inner, used).store_output()

            for_vectors(b, reach[inner], lanes, fill, is_ragged(loops[inner], lanes.count))
            return

        def put(row: Index, column: Index, vector: ir.Expr, used: Lanes) -> None:
            moved = {across: at[across] + row, inner: at[inner] + column}
            Point(b, nest, at | moved, inner, used).store(vector)

        rows, columns = (Span(axis, at[axis], reach[axis]) for axis in (across, inner))
        read_block(b, nest, nest.value, at, rows, columns, lanes, put)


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


def output_lanes(b: Builder, nest: Nest, axis: ir.Var, extent: Index) -> Lanes:
    """Vectors that store along an axis, no wider than it needs."""
    if not is_static(offset_of(b, nest, nest.output).strides[axis], 1):
        return SCALAR
    return lanes_for(b, nest).fitting(extent)


def gathers(b: Builder, nest: Nest, expr: ir.Expr, axis: ir.Var, lanes: Lanes) -> float:
    """How many of an expression's loads vectors along an axis scatter. A shuffle counts little."""

    def cost(stride: Index | None) -> float:
        if not isinstance(stride, int):
            return 1
        return 0 if stride in (0, 1) else 0.1 if lanes.can_shuffle(stride) else 1

    return sum(cost(lane_stride(b, nest, load, axis, lanes)) for load in nest.loads(expr))


def is_transposed(
    b: Builder, nest: Nest, value: ir.Expr, rows: Span, columns: ir.Var, lanes: Lanes
) -> bool:
    """Whether a block of values is better read along its rows' axis and then transposed."""
    worthwhile = 1 < lanes.count <= 2 * estimate(rows.count)
    return worthwhile and gathers(b, nest, value, rows.axis, lanes) < gathers(
        b, nest, value, columns, lanes
    )


def read_block(
    b: Builder,
    nest: Nest,
    value: ir.Expr,
    env: Env,
    rows: Span,
    columns: Span,
    lanes: Lanes,
    put: Sink,
) -> None:
    """Evaluate a block of values, and hand it to `put` as vectors along the columns."""

    def point(row: Index, column: Index, axis: ir.Var, used: Lanes) -> Point:
        moved = {rows.axis: rows.first + row, columns.axis: columns.first + column}
        return Point(b, nest, {**env, **moved}, axis, used)

    if not is_transposed(b, nest, value, rows, columns.axis, lanes):
        with b.loop(rows.count) as row:

            def copy(column: Index, used: Lanes) -> None:
                put(row, column, point(row, column, columns.axis, used).value(value), used)

            for_vectors(b, columns.count, lanes, copy)
        return

    size = lanes.count
    with b.grid([ceil_div(columns.count, size), ceil_div(rows.count, size)]) as (across, down):
        row, column = down * size, across * size
        height, width = (
            b.index(least(span.count - start, size)) if is_ragged(span.count, size) else size
            for span, start in ((rows, row), (columns, column))
        )
        read, written = lanes.first(height), lanes.first(width)
        square = b.registers(size * size, dtype_of(value), "square")
        with b.loop(size) as i:
            # Past the last column, it is read again.
            source = point(row, column + least(i, width - 1), rows.axis, read)
            vectors.store(b, square, i * size, source.value(value), lanes)
        read_rows = [vectors.load(square, i * size, lanes) for i in range(size)]
        for i, vector in enumerate(vectors.transpose(b, read_rows)):
            vectors.store(b, square, i * size, vector, lanes)
        with b.loop(height) as i:
            put(row + i, column, vectors.load(square, i * size, lanes), written)
