"""Packs the right operand of a product into panels, as [batch, panel, depth, column].

In a paired product, each lane holds two neighbours in depth as bfloat16.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tvm import ir

from tvmx.cpu import vectors
from tvmx.cpu.bfloat16 import BFLOAT16
from tvmx.cpu.blocks import Span, read_block
from tvmx.cpu.builder import Builder
from tvmx.cpu.contraction import Contraction
from tvmx.cpu.evaluate import lanes_for
from tvmx.cpu.pairs import pair
from tvmx.cpu.tile import SET_PERIOD, Place, Tile, size_of
from tvmx.cpu.vectors import Lanes
from tvmx.kernel.axes import Loops, merge_axes, origin
from tvmx.kernel.index import Env, Index, ceil_div, dot, estimate, is_static, row_major
from tvmx.kernel.nest import Access
from tvmx.kernel.stages import dtype_of

STRIP_BYTES = 256  # of a row, for packing at run time


def pack_constant(
    b: Builder, c: Contraction, tile: Tile, batch: Loops, order: Sequence[ir.Var], dtype: str
) -> ir.Var | None:
    """Pack a constant operand at compile time, into a buffer of this type."""
    nest, access = c.nest, c.nest.values[c.right]
    if not (isinstance(access, Access) and access.tensor in b.constants):
        return None
    loops = batch | {axis: nest.extents[axis] for axis in [*order, c.column]}
    offset = nest.offset(access)
    if not (offset.is_affine() and all(map(is_static, [*loops.values(), nest.size(loops)]))):
        return None
    shape = [estimate(extent) for extent in loops.values()]
    strides = [offset.strides[axis] for axis in loops]
    if not all(map(is_static, strides)):
        return None
    batches, steps = math.prod(shape[: len(batch)]), estimate(c.steps)
    panels, width, to_a_lane = -(-shape[-1] // tile.columns), tile.columns, 1 + c.paired
    element = BFLOAT16 if c.paired else dtype

    def pack(array: np.ndarray, into: np.ndarray) -> None:
        flat = array.reshape(-1)[offset.rest :]
        view = np.lib.stride_tricks.as_strided(
            flat.view(f"u{flat.itemsize}"), shape, np.multiply(strides, flat.itemsize)
        ).view(flat.dtype)
        packed = into.view(element).reshape(batches, panels, steps, width, to_a_lane).swapaxes(3, 4)
        for panel in range(panels):
            part = view[..., panel * width : (panel + 1) * width]
            used = part.shape[-1]
            packed[:, panel, ..., :used] = part.reshape(batches, steps, to_a_lane, used)
            packed[:, panel, ..., used:] = 0

    return b.repack(access.tensor, batches * panels * steps * width, dtype, pack, c.has_few_rows)


def panel_room(c: Contraction, tile: Tile) -> Index:
    """The elements that `pack_panel` needs."""
    return c.nest.size(c.reduction.axes) * tile.columns


def panels_to_a_strip(b: Builder, c: Contraction, tile: Tile) -> int:
    """How many to pack at once. Rows that fall in one cache set come slowly in short pieces."""
    access = c.nest.values[c.right]
    strides = c.nest.offset(access).strides if isinstance(access, Access) else {}
    stride = estimate(strides.get(c.depth_axes()[-1], 1)) * size_of(dtype_of(c.right))
    if stride % SET_PERIOD or not is_static(strides.get(c.column, 0), 1):
        return 1
    most = estimate(ceil_div(c.columns, tile.columns * b.cpu.cores))
    return min(-(-STRIP_BYTES // tile.row_bytes), most)


def pack_panel(
    b: Builder,
    c: Contraction,
    tile: Tile,
    env: Env,
    first: Index,
    into: Place,
    order: Sequence[ir.Var],
    count: int = 1,
) -> None:
    """Copy `count` panels from column `first` on, at run time, each into its `panel_room`."""
    nest = c.nest
    loops = merge_axes(b, nest, order, c.right)
    (*outer, inner), extents = loops, list(loops.values())
    strip, room = replace(tile, vectors=count * tile.vectors), panel_room(c, tile)
    columns = Span(c.column, first, c.panel_width(b, strip, first))
    with b.grid(extents[:-1]) as coords:
        start = into.offset + dot([*coords, 0], row_major(extents)) * into.stride

        def put(row: Index, column: Index, vector: ir.Expr, used: Lanes) -> None:
            panel, column = b.unravel(column, [count, tile.columns]) if count > 1 else (0, column)
            place = start + panel * room + row * into.stride + column
            vector = vectors.convert(vector, dtype_of(c.right), tile.dtype)
            vectors.store(b, into.buffer, place, vector, Lanes(used.count))

        at = origin(nest, env) | dict(zip(outer, coords, strict=True))
        rows = Span(inner, 0, extents[-1])
        read_block(b, nest, c.right, at, rows, columns, lanes_for(b, nest, tile.dtype), put)
    if c.paired:
        with b.loop(count) as panel:
            _pair_rows(b, tile, replace(into, offset=into.offset + panel * room), c.steps)


def _pair_rows(b: Builder, tile: Tile, panel: Place, pairs: Index) -> None:
    """Each two rows become one, in the first half of the panel."""
    lanes = Lanes(tile.lanes)
    with b.grid([pairs, tile.vectors]) as (row, v):
        column = panel.offset + v * tile.lanes
        both = (
            vectors.load(panel.buffer, column + (2 * row + i) * panel.stride, lanes) for i in (0, 1)
        )
        vectors.store(b, panel.buffer, column + row * panel.stride, pair(*both), lanes)
