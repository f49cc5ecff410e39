"""The template for a chain of matrix products with row-wise work between them, as in attention.

A block takes some rows through every nest, so the scores stay in shared memory.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tvmx.cuda.builder import ENOUGH_BLOCKS, THREADS, Builder
from tvmx.cuda.gemm import column_tiles, emit_tile, tiles_for
from tvmx.cuda.products import Product
from tvmx.cuda.rows import emit_row, fixed, shared_size, slice_layout
from tvmx.cuda.teams import Teams
from tvmx.cuda.tiles import Tile
from tvmx.kernel.builder import Memory
from tvmx.kernel.index import Index, ceil_div, estimate, is_static, product
from tvmx.kernel.nest import Nest
from tvmx.kernel.sharing import SharedAxis, extent_of, shared_axes

# The rows of a block and the columns of a step, by preference.
_SHAPES = ((32, 64), (16, 64))


def emit_attention(
    b: Builder, nests: Sequence[Nest], products: Mapping[Nest, Product]
) -> str | None:
    """Launch a chain and say how, or decline before emitting anything."""
    if len(products) < 2 or any(p.nest is not nest for nest, p in products.items()):
        return None
    shared = shared_axes(nests)
    row = next((s for s in shared if all(s[n] in set(p.rows) for n, p in products.items())), None)
    if row is None or b.gpu.shuffle_width < THREADS // _SHAPES[-1][0]:
        return None
    if any({s[n] for s in shared} != {*p.rows, *p.batch} for n, p in products.items()):
        return None
    batch = [axis for axis in shared if axis is not row]
    groups = estimate(product(map(extent_of, batch)))
    for shape in _SHAPES:
        tiles = {nest: tile for nest, p in products.items() for tile in tiles_for(b, p, [shape])}
        sizes = {n: _slice(n, batch, row, shape[0])[0] for n in nests if _is_inner(n)}
        if len(tiles) < len(products) or not all(map(is_static, sizes.values())):
            continue
        used = sum(tile.shared_bytes for tile in tiles.values())
        used += sum(shared_size(estimate(size), n.output.tensor) for n, size in sizes.items())
        is_wide = groups * estimate(extent_of(row)) >= ENOUGH_BLOCKS * shape[0]
        if used <= b.gpu.shared_bytes and (is_wide or shape == _SHAPES[-1]):
            _emit(b, nests, products, tiles, batch, row, shape[0])
            return f"attention: {' and '.join(map(str, tiles.values()))}"
    return None


def _emit(
    b: Builder,
    nests: Sequence[Nest],
    products: Mapping[Nest, Product],
    tiles: Mapping[Nest, Tile],
    batch: Sequence[SharedAxis],
    row: SharedAxis,
    height: int,
) -> None:
    extents = [*map(extent_of, batch), ceil_div(extent_of(row), height)]
    with b.launch(product(extents), THREADS) as block:
        *coords, band = b.unravel(block, extents)
        for nest in filter(_is_inner, nests):
            size, strides = _slice(nest, batch, row, height)
            step = dict(zip(nest.output.coords, strides, strict=True))[row[nest]]
            buffer = b.shared(estimate(size), nest.output.tensor.dtype, "rows")
            b.memories[nest.output.tensor] = Memory(buffer, strides, -band * height * step)
        member = Teams(height, THREADS // height).seat(b)
        own_row = b.index(band * height + member.team, "row")
        member = member.only_if(b.below(own_row, extent_of(row)))
        for nest in nests:
            env = fixed(nest, batch, coords)
            if nest in products:
                p = replace(products[nest], rows=[row[nest]])
                with b.loop(column_tiles(p, tiles[nest]), name="panel") as column:
                    emit_tile(b, p, tiles[nest], env, band, column)
            else:
                emit_row(member, nest, env | {row[nest]: own_row})
            if nest is not nests[-1]:
                b.barrier()


def _is_inner(nest: Nest) -> bool:
    return nest.output.tensor.param is None


def _slice(
    nest: Nest, batch: Sequence[SharedAxis], row: SharedAxis, height: int
) -> tuple[Index, list[Index]]:
    return slice_layout(nest, {axis[nest]: 1 for axis in batch} | {row[nest]: height})
