"""The template for a chain of matrix products with row-wise work between them, as in attention.

A block takes some rows through every nest, so the scores stay in shared memory.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tvmx.cuda.builder import THREADS, Builder
from tvmx.cuda.gemm import column_tiles, emit_tile
from tvmx.cuda.products import Product
from tvmx.cuda.rows import emit_row, fixed, shared_size, slice_layout
from tvmx.cuda.teams import Teams
from tvmx.cuda.tile_choice import LAUNCH, Plan, plan_band, plan_product
from tvmx.cuda.tiles import Tile
from tvmx.kernel.builder import Memory
from tvmx.kernel.index import Index, ceil_div, estimate, is_static, product
from tvmx.kernel.nest import Nest
from tvmx.kernel.sharing import SharedAxis, extent_of, shared_axes

# How many rows a block may take.
_HEIGHTS = (8, 16, 32, 64)


def emit_attention(
    b: Builder, nests: Sequence[Nest], products: Mapping[Nest, Product]
) -> str | None:
    """Launch a chain and say how, or decline before emitting anything."""
    if len(products) < 2 or any(p.nest is not nest for nest, p in products.items()):
        return None
    shared = shared_axes(nests)
    row = next((s for s in shared if all(s[n] in set(p.rows) for n, p in products.items())), None)
    if row is None or b.threads != THREADS or b.gpu.shuffle_width < THREADS // min(_HEIGHTS):
        return None
    if any({s[n] for s in shared} != {*p.rows, *p.batch} for n, p in products.items()):
        return None
    batch = [axis for axis in shared if axis is not row]
    options = {height: _plan(b, nests, products, batch, row, height) for height in _HEIGHTS}
    cycles = {
        n: sum(plan.cycles for plan in plans.values()) for n, plans in options.items() if plans
    }
    apart = sum(plan.cycles for p in products.values() if (plan := plan_product(b, p)))
    if not cycles or min(cycles.values()) > apart + len(nests) * LAUNCH:
        return None
    height = min(cycles, key=cycles.__getitem__)
    tiles = {nest: plan.tile for nest, plan in options[height].items()}
    _emit(b, nests, products, tiles, batch, row, height)
    return f"attention: {' and '.join(map(str, tiles.values()))}"


def _plan(
    b: Builder,
    nests: Sequence[Nest],
    products: Mapping[Nest, Product],
    batch: Sequence[SharedAxis],
    row: SharedAxis,
    height: int,
) -> dict[Nest, Plan]:
    """A plan for each product, or none if a block cannot hold so many rows."""
    sizes = {nest: _slice(nest, batch, row, height)[0] for nest in filter(_is_inner, nests)}
    if not all(map(is_static, sizes.values())):
        return {}
    used = sum(shared_size(estimate(size), nest.output.tensor) for nest, size in sizes.items())
    blocks = estimate(product([*map(extent_of, batch), ceil_div(extent_of(row), height)]))
    room = b.gpu.shared_bytes - used
    plans = {
        n: plan for n, p in products.items() if (plan := plan_band(b, p, height, blocks, room))
    }
    can_share_panels = len({plan.tile.dtype for plan in plans.values()}) == 1
    return plans if len(plans) == len(products) and can_share_panels else {}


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
        largest = max(tiles.values(), key=lambda tile: tile.shared_size)
        panels = b.shared(largest.shared_size, largest.dtype, "panels")
        member = Teams(height, THREADS // height).seat(b)
        own_row = b.index(band * height + member.team, "row")
        member = member.only_if(b.below(own_row, extent_of(row)))
        for nest in nests:
            env = fixed(nest, batch, coords)
            if nest in products:
                p = replace(products[nest], rows=[row[nest]])
                with b.loop(column_tiles(p, tiles[nest]), name="panel") as column:
                    emit_tile(b, p, tiles[nest], panels, env, (band, column))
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
