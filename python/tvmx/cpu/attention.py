"""The template for a chain of matrix products with row-wise work between them, as in attention.

A block of rows goes through every nest while it is in cache, so the scores never reach memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tvm import ir

from tvmx.cpu.builder import Builder
from tvmx.cpu.contraction import Contraction
from tvmx.cpu.gemm import MIN_ROWS_TO_PACK
from tvmx.cpu.generic import allocate_slices, emit_nest
from tvmx.cpu.panels import pack_panel, panel_room
from tvmx.cpu.tile import (
    Place,
    Product,
    Tile,
    best_tiles,
    multiply,
    rows_in_tile,
    tiles_for,
)
from tvmx.kernel.builder import Memory
from tvmx.kernel.index import (
    Env,
    Index,
    ceil_div,
    estimate,
    is_static,
    product,
)
from tvmx.kernel.nest import Nest
from tvmx.kernel.sharing import SharedAxis, extent_of, shared_axes

ROW_UNIT = 12  # a multiple of the tall tiles of every ISA


@dataclass(frozen=True)
class _Step:
    c: Contraction
    tile: Tile
    panels: ir.Var
    sums: ir.Var


def emit_attention(
    b: Builder, nests: Sequence[Nest], products: Sequence[Contraction]
) -> str | None:
    """Emit a chain and describe how, or decline before emitting anything."""
    if any(c.nest not in nests for c in products):
        return None
    shared = shared_axes(nests)
    row = next((s for s in shared if all(s[c.nest] in set(c.rows) for c in products)), None)
    if row is None or estimate(extent_of(row)) < MIN_ROWS_TO_PACK:
        return None
    batch = [axis for axis in shared if axis is not row]
    written = {nest.output.tensor for nest in nests}
    for c in products:
        if {axis[c.nest] for axis in shared} != {*c.rows, *c.batch}:
            return None
        # Weights are better packed once, at compile time.
        if any(load.tensor in written | b.constants for load in c.nest.loads(c.right)):
            return None
    if len({c.dtype for c in products}) > 1:
        return None
    every = tiles_for(b.cpu, is_static(extent_of(row)), products[0].dtype)
    fitting = [tile for tile in every if ROW_UNIT % tile.rows == 0]
    tiles = [
        b.choices.pick("tile", best_tiles(fitting, ROW_UNIT, estimate(c.columns))) for c in products
    ]
    most = estimate(ceil_div(extent_of(row), ROW_UNIT))
    block_rows = ROW_UNIT * b.choices.pick_count("dozens of rows", 1, most)
    _emit(b, nests, list(zip(products, tiles, strict=True)), batch, row, block_rows)
    return f"attention: tiles {' and '.join(map(str, tiles))}{products[0].note(b)}"


def _emit(
    b: Builder,
    nests: Sequence[Nest],
    products: Sequence[tuple[Contraction, Tile]],
    batch: Sequence[SharedAxis],
    row: SharedAxis,
    block_rows: int,
) -> None:
    total, extents = extent_of(row), [extent_of(axis) for axis in batch]
    blocks = b.index(ceil_div(total, block_rows))
    with b.share(product(extents) * blocks, sum(nest.work() for nest in nests)) as (first, count):
        steps = {c.nest: _prepare(b, c, tile) for c, tile in products}
        allocate_slices(b, nests, batch, row, block_rows)
        slices = {n: b.memories[n.output.tensor] for n in nests if n.output.tensor.param is None}
        with b.runs(first, count, product(extents), blocks) as (which, start, run):
            coords = b.unravel(which, extents)
            envs = {n: {a[n]: i for a, i in zip(batch, coords, strict=True)} for n in nests}
            for nest, step in steps.items():
                _pack(b, step, envs[nest])
            with b.loop(run, start, "block") as block:
                top = b.index(block * block_rows, "top")
                height = rows_in_tile(b, block_rows, top, total)
                for nest, memory in slices.items():
                    b.memories[nest.output.tensor] = _starting_at(memory, nest, row[nest], top)
                for nest in nests:
                    if nest in steps:
                        _multiply_block(b, steps[nest], envs[nest], row[nest], top, height, total)
                        continue
                    with b.loop(height, top, "r") as r:
                        emit_nest(b, nest, envs[nest] | {row[nest]: r})


def _prepare(b: Builder, c: Contraction, tile: Tile) -> _Step:
    size = ceil_div(c.columns, tile.columns) * panel_room(c, tile)
    sums = b.scratch(tile.rows * tile.columns, tile.dtype, "sums")
    return _Step(c, tile, b.scratch(size, tile.dtype, "panels"), sums)


def _panel(step: _Step, index: Index) -> Place:
    return Place(step.panels, index * step.c.steps * step.tile.columns, step.tile.columns)


def _pack(b: Builder, step: _Step, env: Env) -> None:
    with b.loop(ceil_div(step.c.columns, step.tile.columns), name="panel") as panel:
        first = panel * step.tile.columns
        pack_panel(b, step.c, step.tile, env, first, _panel(step, panel), step.c.depth_axes())


def _starting_at(memory: Memory, nest: Nest, axis: ir.Var, first: Index) -> Memory:
    """The same scratch, holding the block that starts at `first` along an axis."""
    strides = dict(zip(nest.output.coords, memory.strides or (), strict=True))
    return replace(memory, base=-first * strides[axis])


def _multiply_block(
    b: Builder, step: _Step, env: Env, axis: ir.Var, top: Index, height: Index, total: Index
) -> None:
    c, tile = step.c, step.tile
    with b.grid([ceil_div(c.columns, tile.columns), ceil_div(height, tile.rows)]) as (panel, i):
        first, column = b.index(top + i * tile.rows), panel * tile.columns
        held = rows_in_tile(b, tile.rows, first, total)
        left = c.left_operand(
            b, lambda r: c.left_offset(b, {**env, axis: first + r}), c.depth_loops(b)
        )
        sums = Place(step.sums, 0, tile.columns)
        multiply(b, tile, Product(left, _panel(step, panel), sums), held, total)
        width = c.panel_width(b, tile, column)
        with b.loop(held, name="r") as r:
            c.finish_row(b, {**env, axis: first + r}, column, width, step.sums, r * tile.columns)
