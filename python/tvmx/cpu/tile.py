"""The register tile that every matrix product is made of, and the choice of its shape."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tvm import DataType, ir, tirx

from tvmx.cpu import vectors
from tvmx.cpu.builder import Builder
from tvmx.cpu.pairs import add_pairs
from tvmx.cpu.vectors import Lanes
from tvmx.kernel.index import Index, as_expr, dot, least, quotient, row_major
from tvmx.target import Cpu

LINE_BYTES = 64
MAX_VECTORS = 8
MAX_ROWS = 14
# Rows at uneven addresses each hold a general register.
MAX_SCATTERED_ROWS = 8
# A tile of one vector loads for each product, and was measured to slow down with more rows.
MAX_NARROW_ROWS = 7
# Addresses that are this far apart compete for one set of the first-level cache.
SET_PERIOD = 4096
# A symbolic number of rows ends in a tile of this height, if that is enough.
TAIL_ROWS = 2
RIVALS = 6  # tiles worth a trial when tuning


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` accumulators."""

    rows: int
    vectors: int
    lanes: int
    dtype: str = "float32"

    @property
    def row_bytes(self) -> int:
        return self.columns * size_of(self.dtype)

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"


def size_of(dtype: str) -> int:
    return DataType(dtype).itemsize


def line_length(dtype: str) -> int:
    """How many elements a cache line holds."""
    return LINE_BYTES // size_of(dtype)


def tiles_for(cpu: Cpu, evenly_spaced: bool = True, dtype: str = "float32") -> Iterator[Tile]:
    """Every tile that fits the registers, beside a row of the panel and a broadcast.

    Rows are not `evenly_spaced` in a convolution's window, or when their number is symbolic. Nor do
    they count as such if they fall in one cache set.
    """
    tallest = MAX_ROWS if evenly_spaced else MAX_SCATTERED_ROWS
    spare = 1 if cpu.isa.has_fma and "float" in dtype else 2
    for count in range(1, MAX_VECTORS + 1):
        max_rows = tallest if count > 1 else MAX_NARROW_ROWS
        for rows in range(1, min(max_rows, (cpu.isa.registers - spare) // count - 1) + 1):
            yield Tile(rows, count, cpu.lanes(size_of(dtype)), dtype)


def step_cycles(tile: Tile, rows: int) -> float:
    """Cycles for one step of depth, on a core with two FMA pipes and two load ports."""
    arithmetic, loads, latency = rows * tile.vectors / 2, (rows + tile.vectors) / 2, 4
    panel_from_l2 = 2.5 * tile.row_bytes / LINE_BYTES
    # Loads also take issue slots, so of two tiles at peak the one with fewer of them wins.
    return max(arithmetic, loads, latency, panel_from_l2) + loads / 8


def best_tiles(tiles: Iterable[Tile], rows: int, columns: int, threads: int = 1) -> list[Tile]:
    """The few tiles that take the fewest cycles over a `rows` by `columns` result, best first."""

    def cycles(tile: Tile) -> float:
        whole, rest = divmod(rows, tile.rows)
        panel = whole * step_cycles(tile, tile.rows)
        panel += step_cycles(tile, rest) if rest else 0
        panels = -(-columns // tile.columns)
        items = max(panels * (whole + bool(rest)), 1)
        return panel * panels * -(-items // threads) / items

    return sorted(tiles, key=lambda tile: (cycles(tile), -tile.vectors, tile.rows))[:RIVALS]


@dataclass(frozen=True)
class Left:
    """The left operand, read in place one element at a time, or else one bfloat16 pair."""

    buffer: ir.Var
    row: Callable[[Index], Index]  # the offset of a row of the tile
    depth: Sequence[tuple[Index, Index]]  # (extent, stride) of each loop over the depth
    paired: bool = False  # if so, each lane of the panel holds a pair too


@dataclass(frozen=True)
class Place:
    """Rows of a tile's width in a buffer."""

    buffer: ir.Var
    offset: Index
    stride: Index
    holds: str | None = None  # a narrower type than the tile's, if the buffer has one


@dataclass(frozen=True)
class Stream:
    """Memory to prefetch while a tile is computed, `step` elements for each step of depth."""

    buffer: ir.Var
    offset: Index
    step: Index
    longest_step: int
    level: int = 2  # of the cache


@dataclass(frozen=True)
class Product:
    """`sums = left @ panel`, added to what `sums` holds if `resume`."""

    left: Left
    panel: Place
    sums: Place
    resume: ir.Expr | bool = False
    streams: Sequence[Stream] = ()
    ways: int = 1  # parts of the outermost depth loop to take in turn. It divides that loop.


def multiply(b: Builder, tile: Tile, product: Product, rows: Index, total: Index) -> None:
    """Compute `rows` rows of a tile, out of `total` rows that whole tiles start to cover.

    With a symbolic total, a short tile repeats its last row, so `sums` must hold a whole tile.
    """
    if isinstance(rows, int):
        _multiply_rows(b, tile, product, range(rows))
        return
    whole: Sequence[Index]
    rest: Sequence[Index]
    if isinstance(total, int):
        whole, rest = range(tile.rows), range(total % tile.rows)
        is_whole = rows >= tile.rows
    else:
        whole = [least(row, rows - 1) for row in range(tile.rows)]
        rest, is_whole = whole[:TAIL_ROWS], rows > TAIL_ROWS
    with b.when(is_whole):
        _multiply_rows(b, tile, product, whole)
    with b.otherwise():
        _multiply_rows(b, tile, product, rest)


def rows_in_tile(b: Builder, height: int, first: Index, total: Index) -> Index:
    """How many rows the tile of this height that starts at row `first` has."""
    if isinstance(total, int) and (total <= height or total % height == 0):
        return min(total, height)
    return b.index(least(total - first, height), "rows")


def _multiply_rows(b: Builder, tile: Tile, product: Product, sources: Sequence[Index]) -> None:
    left, panel, sums, lanes = product.left, product.panel, product.sums, Lanes(tile.lanes)
    cells = [(row, v) for row in range(len(sources)) for v in range(tile.vectors)]
    places = [sums.offset + row * sums.stride + v * tile.lanes for row, v in cells]
    running = b.registers(len(cells), lanes.of(tile.dtype), "sums")
    if product.resume is not True:
        for cell in range(len(cells)):
            b.assign(running, cell, lanes.spread(tirx.const(0, tile.dtype)))
    if product.resume is not False:
        with b.when(product.resume):
            for cell, place in enumerate(places):
                b.assign(running, cell, vectors.load(sums.buffer, place, lanes))

    starts = [left.row(source) for source in sources]
    extents, strides = zip(*left.depth, strict=True)
    part = quotient(extents[0], product.ways)
    with b.grid([part, *extents[1:], product.ways]) as (outer, *inner, way):
        coords = [outer + way * part, *inner]
        step, along = dot(coords, row_major(extents)), dot(coords, strides)
        for stream in product.streams:
            length = line_length(vectors.element_type(stream.buffer))
            for line in range(0, stream.longest_step, length):
                b.prefetch(stream.buffer, stream.offset + step * stream.step + line, stream.level)
        row_start = panel.offset + step * panel.stride
        right = [
            _read_panel(b, tile, panel, row_start + v * tile.lanes) for v in range(tile.vectors)
        ]
        for row, start in enumerate(starts):
            element = b.let(lanes.spread(_read_left(left, start + along)), "a")
            for v, vector in enumerate(right):
                cell = row * tile.vectors + v
                total = running[as_expr(cell)]
                total = (
                    add_pairs(total, element, vector) if left.paired else element * vector + total
                )
                b.assign(running, cell, total)
    for cell, place in enumerate(places):
        vectors.store(b, sums.buffer, place, running[as_expr(cell)], lanes)


def _read_panel(b: Builder, tile: Tile, panel: Place, offset: Index) -> ir.Expr:
    vector = vectors.load(panel.buffer, offset, Lanes(tile.lanes))
    return b.let(vectors.convert(vector, panel.holds, tile.dtype) if panel.holds else vector, "b")


def _read_left(left: Left, offset: Index) -> ir.Expr:
    if left.paired:
        return tirx.reinterpret("float32", vectors.load(left.buffer, offset, Lanes(2)))
    return left.buffer[as_expr(offset)]
