"""The template for matrix products, and for convolutions as implicit ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tvm import ir

from tvmx.cpu.bfloat16 import BFLOAT16
from tvmx.cpu.builder import Builder
from tvmx.cpu.contraction import Contraction
from tvmx.cpu.panels import pack_constant, pack_panel, panel_room, panels_to_a_strip
from tvmx.cpu.reductions import dot_axis
from tvmx.cpu.tile import (
    SET_PERIOD,
    Place,
    Product,
    Stream,
    Tile,
    best_tiles,
    multiply,
    rows_in_tile,
    size_of,
    tiles_for,
)
from tvmx.cpu.vectors import element_type
from tvmx.kernel.axes import Loops, merge_axes, point_at
from tvmx.kernel.index import (
    TYPICAL_EXTENT,
    Env,
    Index,
    as_expr,
    ceil_div,
    estimate,
    is_static,
    least,
    product,
    quotient,
)
from tvmx.kernel.nest import Access
from tvmx.kernel.stages import dtype_of
from tvmx.target import Cpu

# With fewer rows, packing an operand at run time costs more than the tile saves.
MIN_ROWS_TO_PACK = 4
# One core reads memory faster from several places at once.
STREAMS = 4
NEAR = 4096  # bytes ahead, for a prefetch into the first-level cache
MIN_CHUNK = 16  # steps of depth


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
    total = max(-(-rows // tile.rows), 1)
    chunks = max(-(-depth * tile.row_bytes // (cpu.l2_bytes // 5)), 1) if total > 1 else 1
    tile_bytes = max(depth // chunks, tile.columns) * tile.rows * size_of(tile.dtype)
    most = max(cpu.l2_bytes // 3 // tile_bytes, 8)
    blocks = -(-total // most)
    if 4 * rows >= columns:
        # Each thread keeps to its own rows, which the kernels before and after it hold as well.
        blocks = -(-blocks // cpu.cores) * cpu.cores
    return Blocking(tile, -(-total // blocks), chunks)


def emit_gemm(b: Builder, c: Contraction) -> str | None:
    """Emit a contraction and describe how, or decline before emitting anything."""
    nest = c.nest
    if not (c.has_few_rows or c.batch) and _is_better_as_dots(b, c):
        return None
    rows = merge_axes(b, nest, c.rows)
    m, n, k = map(estimate, (nest.size(c.rows), c.columns, c.steps))
    is_fixed = is_static(nest.size(c.rows))
    tiles = tiles_for(b.cpu, is_fixed and _has_even_rows(b, c), c.dtype)
    tile = b.choices.pick(
        "tile", best_tiles(tiles, m if is_fixed else TYPICAL_EXTENT, n, b.cpu.cores)
    )
    batch = {axis: nest.extents[axis] for axis in c.batch}
    held = _type_of_weights(b, c)
    packed = pack_constant(b, c, tile, batch, c.depth_axes(), held or c.dtype)
    if packed is None and m < MIN_ROWS_TO_PACK:
        return None
    default = choose_blocking(b.cpu, tile, m, n, k)
    blocking = Blocking(
        tile,
        b.choices.pick_count("tiles to a block", default.tiles, -(-m // tile.rows)),
        b.choices.pick_count("depth chunks", default.chunks, k // MIN_CHUNK),
    )
    _Gemm(b, c, blocking, batch, rows, packed, None if packed is None else held).emit()
    when = "run time" if packed is None else f"compile time as {held}" if held else "compile time"
    return f"gemm: {blocking}, packed at {when}{c.note(b)}"


def _has_even_rows(b: Builder, c: Contraction) -> bool:
    strides, size = c.nest.offset(c.stored_left).strides, size_of(dtype_of(c.left))
    loops = merge_axes(b, c.nest, c.rows, c.left)
    return len(loops) <= 1 and all(estimate(strides.get(a, 1)) * size % SET_PERIOD for a in loops)


def _is_better_as_dots(b: Builder, c: Contraction) -> bool:
    """The rule for reductions then runs along the depth, if it can read both operands so."""
    depth, right = dot_axis(b, c.nest), c.nest.values[c.right]
    if depth is None or not (isinstance(right, Access) and right.tensor in b.read_once):
        return False
    is_plain = any(depth.same_as(coord) for coord in right.coords if not is_static(coord))
    return is_plain and is_static(c.nest.offset(c.stored_left).strides[depth], 1)


def _type_of_weights(b: Builder, c: Contraction) -> str | None:
    """A narrower type than the sum's, if the weights have or may have one and it saves time."""
    if c.paired or not c.has_few_rows:
        return None
    given = dtype_of(c.right)
    return given if given != c.dtype else BFLOAT16 if b.may_round(given) else None


@dataclass
class _Gemm:
    b: Builder
    c: Contraction
    blocking: Blocking
    batch: Loops
    rows: Loops
    packed: ir.Var | None
    holds: str | None  # see `Place`

    def emit(self) -> None:
        """Threads take even runs of tiles, in the order batch, block, panel, row tile."""
        b, c, tile, most = self.b, self.c, self.blocking.tile, self.blocking.tiles
        row_tiles = b.index(ceil_div(product(self.rows.values()), tile.rows))
        panels = b.index(ceil_div(c.columns, tile.columns))
        batches = product(self.batch.values())
        with b.share(batches * row_tiles * panels, c.nest.work()) as (first, count):
            kept = most if self.blocking.chunks > 1 else 1
            sums = b.scratch(kept * tile.rows * tile.columns, tile.dtype, "sums")
            panel_at = self._panel_source(panels)
            with b.walk(first, count) as (item, take):
                which, place = b.unravel(item, [batches, row_tiles * panels])
                block = b.index(quotient(place, most * panels) * most, "block")
                height = b.index(least(row_tiles - block, most), "height")
                panel, start = b.unravel(b.index(place - block * panels), [panels, height])
                run = take(height - start)
                env, column = point_at(b, self.batch, which), panel * tile.columns
                self._run(env, column, block + start, run, panel_at(which, panel), sums)

    def _panel_source(self, panels: Index) -> Callable[[Index, Index], Place]:
        """Return how a thread finds a panel of a batch, which it may first have to pack."""
        b, c, tile, packed = self.b, self.c, self.blocking.tile, self.packed
        if packed is not None:

            def ready(which: Index, panel: Index) -> Place:
                offset = b.index((which * panels + panel) * c.steps * tile.columns, "panel")
                return Place(packed, offset, tile.columns, self.holds)

            return ready
        wide, room = panels_to_a_strip(b, c, tile), panel_room(c, tile)
        strip = Place(b.scratch(wide * room, tile.dtype, "panels"), 0, tile.columns)
        held = b.registers(1, "int64", "held")
        b.assign(held, 0, as_expr(-1))

        def from_strip(which: Index, panel: Index) -> Place:
            leader = b.index(quotient(panel, wide) * wide, "leader")
            wanted, env = as_expr(which * panels + leader), point_at(b, self.batch, which)
            with b.when(held[as_expr(0)] != wanted):
                pack_panel(b, c, tile, env, leader * tile.columns, strip, c.depth_axes(), wide)
                b.assign(held, 0, wanted)
            return replace(strip, offset=b.index((panel - leader) * room))

        return from_strip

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
            part = replace(panel, offset=panel.offset + done * steps * tile.columns)
            with b.loop(count, name="tile") as i:
                row = b.index((first + i) * tile.rows, "row")
                held = rows_in_tile(b, tile.rows, row, total)
                kept = i * tile.rows * tile.columns if chunks > 1 else 0
                left = c.left_operand(
                    b,
                    lambda r: c.left_offset(b, self._row(env, row + r)) + done * stride,
                    [(length, stride), *inner],
                )
                ways = self._ways(length)
                ahead = self._next_chunk(part, length * steps, i, count) if ways == 1 else []
                result = Place(sums, kept, tile.columns)
                resume = turn > 0 if chunks > 1 else False
                with b.when(turn >= chunks - 1), b.loop(held, name="r") as r:
                    c.prefetch_row(b, self._row(env, row + r), column, tile)
                multiply(b, tile, Product(left, part, result, resume, ahead, ways), held, total)
                with b.when(turn >= chunks - 1), b.loop(held, name="r") as r:
                    at = self._row(env, row + r)
                    c.finish_row(b, at, column, width, sums, kept + r * tile.columns)

    def _row(self, env: Env, row: Index) -> Env:
        return {**env, **point_at(self.b, self.rows, row)}

    def _ways(self, length: Index) -> int:
        """Large weights that are used once are read in several streams, with no prefetch."""
        if self._is_small() or not (self.c.has_few_rows and isinstance(length, int)):
            return 1
        return max(ways for ways in range(1, STREAMS + 1) if length % ways == 0)

    def _is_small(self) -> bool:
        """A small layer's weights tend to be in the second-level cache already."""
        if self.packed is None:
            return True
        size = int(self.packed.ty.shape[0]) * size_of(element_type(self.packed))
        return size <= self.b.cpu.l2_bytes // 4

    def _next_chunk(self, part: Place, steps: Index, turn: Index, tiles: Index) -> list[Stream]:
        """Weights come from memory, so each tile fetches its share of the chunk after this one."""
        b, columns = self.b, self.blocking.tile.columns
        if self.packed is None:
            return []
        if self._is_small() and self.blocking.tiles == 1:
            near = NEAR // size_of(element_type(self.packed))
            return [Stream(self.packed, part.offset + near, columns, columns, level=1)]
        if is_static(product(self.rows.values())):
            tiles = self.blocking.tiles
        share = b.index(ceil_div(columns, tiles), "share")
        longest = share if isinstance(share, int) else columns
        start = part.offset + steps * columns + turn * steps * share
        return [Stream(self.packed, b.index(start, "ahead"), share, longest)]
