"""Reads a two-dimensional block of a nest's values, and transposes it if that is faster."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from tvm import ir, tirx

from tvmx.cpu import vectors
from tvmx.cpu.builder import Builder
from tvmx.cpu.evaluate import Point, gathers
from tvmx.cpu.vectors import Lanes, for_vectors
from tvmx.kernel.index import Env, Index, ceil_div, estimate, is_static, least
from tvmx.kernel.nest import Nest
from tvmx.kernel.stages import dtype_of

# Takes a row and a column within a block, and the vector that starts there.
Sink = Callable[[Index, Index, ir.Expr, Lanes], None]


@dataclass(frozen=True)
class Span:
    axis: ir.Var
    first: Index
    count: Index


def is_transposed(
    b: Builder, nest: Nest, value: ir.Expr, rows: Span, columns: ir.Var, lanes: Lanes
) -> bool:
    """Whether a block of values is better read along its rows' axis and then transposed."""
    if not 1 < lanes.count <= 2 * estimate(rows.count):
        return False
    along_rows, along_columns = (gathers(b, nest, value, a, lanes) for a in (rows.axis, columns))
    # A block with few rows is read under a mask, which is no better than a shuffle.
    return along_rows < along_columns and (
        lanes.count <= estimate(rows.count) or along_columns >= 1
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

    def transpose(row: Index, column: Index, height: Index, width: Index) -> None:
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

    def reach(span: Span, start: Index) -> Index:
        if isinstance(span.count, int) and (span.count < size or span.count % size == 0):
            return min(span.count, size)
        return b.index(least(span.count - start, size))

    with b.grid([ceil_div(columns.count, size), ceil_div(rows.count, size)]) as (across, down):
        row, column = down * size, across * size
        sides = [reach(rows, row), reach(columns, column)]
        if is_whole := [side >= size for side in sides if not is_static(side)]:
            with b.when(tirx.all(*is_whole)):
                transpose(row, column, *(side if is_static(side) else size for side in sides))
        with b.otherwise() if is_whole else nullcontext():
            transpose(row, column, *sides)
