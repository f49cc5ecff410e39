"""The template for matrix products and convolutions: a tile for each block, via shared memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tvm import ir, tirx

from tvmx.cuda.builder import ENOUGH_BLOCKS, THREADS, Builder
from tvmx.cuda.evaluate import Run, in_memory_order, is_contiguous, largest_load
from tvmx.cuda.generic import emit_by_thread
from tvmx.cuda.products import Product
from tvmx.cuda.split import parts_for, split_reduction
from tvmx.cuda.spread import Spread, spread
from tvmx.cuda.tensor_cores import MmaTile
from tvmx.cuda.tiles import SHAPES, FloatTile, Panel, Tile
from tvmx.kernel.axes import origin
from tvmx.kernel.index import Env, Index, as_expr, ceil_div, estimate, quotient
from tvmx.target import TENSOR_CORES, TF32

MIN_STEPS_PER_PART = 8
# What a step costs beside its multiplications, for each row and column that it stages.
STAGING_COST = 32


def emit_gemm(b: Builder, p: Product) -> str | None:
    """Launch a product and say how, or decline if the target's blocks are too small."""
    if not (tiles := tiles_for(b, p, SHAPES)):
        return None
    tile, parts = min(((t, _parts(p, t)) for t in tiles), key=lambda plan: _cost(p, *plan))
    first, part_axis, last = (
        split_reduction(b, p.nest, parts) if parts > 1 else (p.nest, None, None)
    )
    p = replace(p, nest=first)
    batch = spread(b, first, p.batch, None)
    down, across = ceil_div(first.size(p.rows), tile.rows), column_tiles(p, tile)
    with b.launch(parts * batch.items * down * across, THREADS) as block:
        # Neighbouring blocks share a panel of the right operand, which is the weights.
        part, which, column, row = b.unravel(block, [parts, batch.items, across, down])
        env = batch.at(b, which) | ({part_axis: part} if last else {})
        emit_tile(b, p, tile, env, row, column, part, parts)
    if last:
        emit_by_thread(b, last)
    return f"gemm: {tile}" + (f", in {parts} parts" if last else "")


def tiles_for(b: Builder, p: Product, shapes: Sequence[tuple[int, int]]) -> list[Tile]:
    dtype = p.operand_dtype
    on_cores = (TF32 if dtype == "float32" else TENSOR_CORES) in b.gpu.opt_ins
    tiles = [MmaTile(*s, dtype) if on_cores else FloatTile(*s, "float32") for s in shapes]
    return [t for t in tiles if t.shared_bytes <= b.gpu.shared_bytes and b.threads == THREADS]


def column_tiles(p: Product, tile: Tile) -> Index:
    return ceil_div(p.nest.size(p.columns), tile.columns)


def _blocks(p: Product, tile: Tile) -> int:
    down = ceil_div(p.nest.size(p.rows), tile.rows)
    return estimate(p.nest.size(p.batch) * down * column_tiles(p, tile))


def _steps(p: Product, tile: Tile) -> int:
    return estimate(ceil_div(p.nest.size(p.depth), tile.depth))


def _parts(p: Product, tile: Tile) -> int:
    return parts_for(_blocks(p, tile), _steps(p, tile), MIN_STEPS_PER_PART)


def _cost(p: Product, tile: Tile, parts: int) -> float:
    """A rough time: the rounds of blocks, times a block's steps, times the work in a step."""
    rounds = -(-_blocks(p, tile) * parts // ENOUGH_BLOCKS)
    steps = _steps(p, tile) / parts + (MIN_STEPS_PER_PART if parts > 1 else 1)
    return rounds * steps * (tile.rows * tile.columns + STAGING_COST * (tile.rows + tile.columns))


def emit_tile(
    b: Builder,
    p: Product,
    tile: Tile,
    env: Env,
    row: Index,
    column: Index,
    part: Index = 0,
    parts: int = 1,
) -> None:
    """Have the block compute and store the tile with these numbers, over a part of the depth."""
    nest, start = p.nest, origin(p.nest, env)
    depth = in_memory_order(b, nest, p.depth, largest_load(nest, p.left))
    left = _stage(b, p, tile, p.left, p.rows, tile.rows, row, depth)
    right = _stage(b, p, tile, p.right, p.columns, tile.columns, column, depth)
    sums = b.registers(tile.sums, "float32", "sums")
    b.fill(sums, 0, tile.sums, tirx.const(0, "float32"))
    steps = ceil_div(nest.size(depth), tile.depth * parts)
    # One step's operands travel from global memory while the last step's are multiplied.
    with b.loop(steps + 1, name="step") as step:
        for operand in (left, right):
            operand.fetch(start, part * steps + step, as_expr(step) < steps)
        with b.when(as_expr(step) > 0):
            tile.multiply(b, left.shared, right.shared, sums)
        b.barrier()
        with b.when(as_expr(step) < steps):
            left.commit()
            right.commit()
        b.barrier()

    rows, columns = (
        spread(b, nest, p.rows, None),
        spread(b, nest, p.columns, nest.output, tile.lanes),
    )
    with (
        tile.results(b) as (down, across, first),
        b.loop(tile.lanes // columns.lanes, name="lane", unroll=True) as lane,
    ):
        i = b.index(row * tile.rows + down, "row")
        j = b.index(quotient(column * tile.columns + across, columns.lanes) + lane, "column")
        with b.when(tirx.all(b.below(i, rows.items), b.below(j, columns.items))):
            columns.run(b, start | rows.at(b, i), j).store_output(sums, first + lane)


@dataclass(frozen=True)
class _Operand:
    """An operand's way from global memory through registers into a shared panel.

    A line is a row of the left operand or a column of the right one.
    """

    b: Builder
    value: ir.Expr
    lines: Spread
    depth: Spread
    shape: tuple[int, int]  # of the panel, in items of `lines` and `depth`
    tile: Index  # which one, along the lines
    along_depth: bool  # the direction in which neighbouring threads read
    panel: Panel
    shared: ir.Var
    held: ir.Var

    @property
    def lanes(self) -> int:
        return self.lines.lanes * self.depth.lanes

    def fetch(self, env: Env, step: Index, wanted: ir.Expr) -> None:
        """Read a step's panel into registers, with zeros beyond the operand's edges."""
        b, nest = self.b, self.lines.nest
        with self._items() as (first, line, place):
            i, k = b.index(self.tile * self.shape[0] + line), b.index(step * self.shape[1] + place)
            exists = tirx.all(b.below(i, self.lines.items), b.below(k, self.depth.items))
            with b.when(tirx.all(wanted, exists)):
                at = {**env, **self.lines.at(b, i), **self.depth.at(b, k)}
                axis = (self.depth if self.along_depth else self.lines).inner
                Run(b, nest, at, axis, self.lanes).evaluate(self.value, self.held, first)
            with b.otherwise():
                b.fill(self.held, first, self.lanes, tirx.const(0, self.held.ty.dtype.dtype))

    def commit(self) -> None:
        b, panel = self.b, self.panel
        stride = panel.depth_stride if self.along_depth else panel.stride
        with self._items() as (first, i, k):
            at = i * self.lines.lanes * panel.stride + k * self.depth.lanes * panel.depth_stride
            if stride == 1:
                b.copy(self.shared, at, self.held, first, self.lanes)
                return
            with b.loop(self.lanes, name="lane", unroll=True) as lane:
                b.assign(self.shared, at + lane * stride, self.held[as_expr(first + lane)])

    @contextmanager
    def _items(self) -> Iterator[tuple[Index, Index, Index]]:
        """Loop over a thread's items. Yields the place in `held`, the line and the depth."""
        b, (lines, depth) = self.b, self.shape
        with b.loop(ceil_div(lines * depth, THREADS), unroll=True) as turn:
            item = b.index(turn * THREADS + b.thread, "item")
            with b.when(b.below(item, lines * depth)):
                if self.along_depth:
                    i, k = b.unravel(item, [lines, depth])
                else:
                    k, i = b.unravel(item, [depth, lines])
                yield turn * self.lanes, i, k


def _stage(
    b: Builder,
    p: Product,
    tile: Tile,
    value: ir.Expr,
    axes: list[ir.Var],
    extent: int,
    number: Index,
    depth_axes: list[ir.Var],
) -> _Operand:
    nest, load = p.nest, largest_load(p.nest, value)
    along_depth = load is None or not is_contiguous(b, nest, load, axes[-1])
    lines = spread(b, nest, axes, None if along_depth else load, tile.per_vector)
    depth = spread(b, nest, depth_axes, load if along_depth else None, tile.per_vector)
    shape, panel = (extent // lines.lanes, tile.depth // depth.lanes), tile.panel(extent)
    count = -(-shape[0] * shape[1] // THREADS) * lines.lanes * depth.lanes
    shared, held = b.shared(panel.size, tile.dtype, "panel"), b.registers(count, tile.dtype, "held")
    return _Operand(b, value, lines, depth, shape, number, along_depth, panel, shared, held)
