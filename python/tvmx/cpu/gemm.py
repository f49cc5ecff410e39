"""The template for matrix products, and for convolutions as implicit ones."""

from dataclasses import dataclass

from tvm import ir

from tvmx.cpu.builder import Builder
from tvmx.cpu.contraction import Contraction
from tvmx.cpu.tile import (
    FLOAT,
    LINE,
    Left,
    Place,
    Product,
    Stream,
    Tile,
    best_tiles,
    multiply,
    rows_in_tile,
    tiles_for,
)
from tvmx.kernel.axes import Loops, merge_axes, point_at
from tvmx.kernel.index import (
    TYPICAL_EXTENT,
    Env,
    Index,
    ceil_div,
    estimate,
    is_static,
    least,
    product,
    quotient,
)
from tvmx.target import Cpu

# With fewer rows, packing an operand at run time costs more than the tile saves.
MIN_ROWS_TO_PACK = 4
NEAR = 1024  # floats ahead, for a prefetch into the first-level cache


@dataclass(frozen=True)
class Blocking:
    """A block of `tiles` row tiles meets each panel in turn, a `chunk` of the depth at a time."""

    tile: Tile
    tiles: int
    chunks: int

    def __str__(self) -> str:
        return f"tile {self.tile}, {self.tiles} to a block, depth in {self.chunks}"


def choose_blocking(cpu: Cpu, tile: Tile, rows: int, columns: int, depth: int) -> Blocking:
    """Keep a chunk of the panel, the next one and the block's rows in the second-level cache."""
    chunks = max(-(-depth * tile.columns * FLOAT // (cpu.l2_bytes // 5)), 1)
    total = max(-(-rows // tile.rows), 1)
    most = max(cpu.l2_bytes // 3 // (max(depth // chunks, tile.columns) * tile.rows * FLOAT), 8)
    blocks = -(-total // most)
    if 4 * rows >= columns:
        # Each thread keeps to its own rows, which the kernels before and after it hold as well.
        blocks = -(-blocks // cpu.cores) * cpu.cores
    return Blocking(tile, -(-total // blocks), chunks)


def emit_gemm(b: Builder, c: Contraction) -> str | None:
    """Emit a contraction and describe how, or decline before emitting anything."""
    nest = c.nest
    rows = merge_axes(b, nest, c.rows)
    m, n, k = (estimate(nest.size(axes)) for axes in (c.rows, [c.column], c.reduction.axes))
    is_fixed = is_static(nest.size(c.rows))
    tiles = tiles_for(b.cpu, is_fixed and len(merge_axes(b, nest, c.rows, c.left)) <= 1)
    tile = b.choices.pick(
        "tile", best_tiles(tiles, m if is_fixed else TYPICAL_EXTENT, n, b.cpu.cores)
    )
    batch = {axis: nest.extents[axis] for axis in c.batch}
    packed = c.pack_constant(b, tile, batch, c.depth_axes())
    if packed is None and m < MIN_ROWS_TO_PACK:
        return None
    default = choose_blocking(b.cpu, tile, m, n, k)
    blocking = Blocking(
        tile,
        b.choices.pick_count("tiles to a block", default.tiles, -(-m // tile.rows)),
        b.choices.pick_count("depth chunks", default.chunks, k // LINE),
    )
    _Gemm(b, c, blocking, batch, rows, packed).emit()
    return f"gemm: {blocking}, packed at {'run' if packed is None else 'compile'} time"


@dataclass
class _Gemm:
    b: Builder
    c: Contraction
    blocking: Blocking
    batch: Loops
    rows: Loops
    packed: ir.Var | None

    def emit(self) -> None:
        """Threads take even runs of tiles, in the order batch, block, panel, row tile."""
        b, c, tile, most = self.b, self.c, self.blocking.tile, self.blocking.tiles
        depth = c.nest.size(c.reduction.axes)
        row_tiles = b.index(ceil_div(product(self.rows.values()), tile.rows))
        panels = b.index(ceil_div(c.columns, tile.columns))
        batches, panel_size = product(self.batch.values()), depth * tile.columns
        with b.share(batches * row_tiles * panels, c.nest.work()) as (first, count):
            kept = most if self.blocking.chunks > 1 else 1
            sums = b.scratch(kept * tile.rows * tile.columns, "float32", "sums")
            buffer = self.packed
            if buffer is None:
                buffer = b.scratch(panel_size, "float32", "panel")
            with b.walk(first, count) as (item, take):
                which, place = b.unravel(item, [batches, row_tiles * panels])
                block = b.index(quotient(place, most * panels) * most, "block")
                height = b.index(least(row_tiles - block, most), "height")
                panel, start = b.unravel(b.index(place - block * panels), [panels, height])
                run = take(height - start)
                env, column = point_at(b, self.batch, which), panel * tile.columns
                offset: Index = 0
                if self.packed is None:
                    c.pack_panel(
                        b, tile, env, column, Place(buffer, 0, tile.columns), c.depth_axes()
                    )
                else:
                    offset = b.index((which * panels + panel) * panel_size, "panel")
                self._run(
                    env, column, block + start, run, Place(buffer, offset, tile.columns), sums
                )

    def _run(
        self, env: Env, column: Index, first: Index, count: Index, panel: Place, sums: ir.Var
    ) -> None:
        """Multiply `count` row tiles, from tile `first` on, by one panel."""
        b, c, tile, chunks = self.b, self.c, self.blocking.tile, self.blocking.chunks
        total = product(self.rows.values())
        (outer, stride), *inner = c.depth_loops(b)
        steps = product(extent for extent, _ in inner)
        chunk = b.index(ceil_div(outer, chunks), "chunk")
        if isinstance(outer, int):
            chunks = estimate(ceil_div(outer, chunk))
        width = c.panel_width(b, tile, column)
        with b.loop(chunks, name="chunk") as turn:
            done = turn * chunk
            even = is_static(chunks, 1) or is_static(outer - chunks * chunk, 0)
            length = chunk if even else b.index(least(chunk, outer - done), "length")
            part = Place(panel.buffer, panel.offset + done * steps * tile.columns, tile.columns)
            with b.loop(count, name="tile") as i:
                row = b.index((first + i) * tile.rows, "row")
                held = rows_in_tile(b, tile.rows, row, total)
                kept = i * tile.rows * tile.columns if chunks > 1 else 0
                left = Left(
                    b.memories[c.stored_left.tensor].buffer,
                    lambda r: c.left_offset(b, self._row(env, row + r)) + done * stride,
                    [(length, stride), *inner],
                )
                ahead = self._next_chunk(part, length * steps, i, count)
                result = Place(sums, kept, tile.columns)
                resume = turn > 0 if chunks > 1 else False
                with b.when(turn >= chunks - 1), b.loop(held, name="r") as r:
                    c.prefetch_row(b, self._row(env, row + r), column, tile)
                multiply(b, tile, Product(left, part, result, resume, ahead), held, total)
                with b.when(turn >= chunks - 1), b.loop(held, name="r") as r:
                    at = self._row(env, row + r)
                    c.finish_row(b, at, column, width, sums, kept + r * tile.columns)

    def _row(self, env: Env, row: Index) -> Env:
        return {**env, **point_at(self.b, self.rows, row)}

    def _next_chunk(self, part: Place, steps: Index, turn: Index, tiles: Index) -> list[Stream]:
        """Weights come from memory, so each tile fetches its share of the chunk after this one."""
        b, columns = self.b, self.blocking.tile.columns
        if self.packed is None:
            return []
        is_small = int(self.packed.ty.shape[0]) * FLOAT <= b.cpu.l2_bytes // 4
        if is_small and self.blocking.tiles == 1:
            # A small layer's weights tend to be in the second-level cache already.
            return [Stream(self.packed, part.offset + NEAR, columns, -(-columns // LINE), level=1)]
        if is_static(product(self.rows.values())):
            tiles = self.blocking.tiles
        share = b.index(ceil_div(columns, tiles), "share")
        lines = -(-(share if isinstance(share, int) else columns) // LINE)
        start = part.offset + steps * columns + turn * steps * share
        return [Stream(self.packed, b.index(start, "ahead"), share, lines)]
