"""Picks a product's tile, by a rough count of the cycles that each would take."""

from collections.abc import Collection
from dataclasses import dataclass

from tvmx.cuda.builder import Builder
from tvmx.cuda.products import Product
from tvmx.cuda.staging import reads_along_depth
from tvmx.cuda.tensor_cores import mma_tiles
from tvmx.cuda.tiles import Tile, float_tiles
from tvmx.kernel.index import estimate
from tvmx.target import TENSOR_CORES, TF32

PARTS = (1, 2, 3, 4, 6, 8, 9, 12, 16, 24, 32, 64)  # into which to cut the depth
RESIDENT_BLOCKS = 2  # of a core, which hide each other's waits

# In cycles.
LAUNCH, FIRST_READ, READ, BARRIERS = 3000, 900, 700, 60
# In elements a cycle: a core's from the cache and into shared memory, and a GPU's partial sums.
READ_RATE, STAGING_RATE, PARTIAL_RATE = 10, 16, 300


@dataclass(frozen=True)
class Plan:
    tile: Tile
    parts: int
    cycles: float


def tiles_for(b: Builder, p: Product, room: int) -> list[Tile]:
    """Those that fit into so many bytes of shared memory."""
    dtype, sides = p.operand_dtype, [(p.left, p.rows), (p.right, p.columns)]
    on_cores = (TF32 if dtype == "float32" else TENSOR_CORES) in b.gpu.opt_ins
    left, right = (reads_along_depth(b, p.nest, *side) for side in sides)
    tiles = mma_tiles(dtype, (left, right)) if on_cores else float_tiles()
    return [tile for tile in tiles if tile.shared_bytes <= room]


def plan_product(b: Builder, p: Product) -> Plan | None:
    """For a launch with a block for each tile and part."""
    batch, rows, columns, depth = (
        estimate(p.nest.size(axes)) for axes in (p.batch, p.rows, p.columns, p.depth)
    )

    def plan(tile: Tile, parts: int) -> Plan:
        blocks = batch * -(-rows // tile.rows) * -(-columns // tile.columns) * parts
        summing = LAUNCH + parts * batch * rows * columns / PARTIAL_RATE if parts > 1 else 0
        return Plan(tile, parts, _cycles(b, tile, -(-depth // parts), blocks) + summing)

    tiles = tiles_for(b, p, b.gpu.shared_bytes)
    return _quickest(
        [plan(t, parts) for t in tiles for parts in PARTS if parts * t.depth <= depth or parts == 1]
    )


def plan_band(b: Builder, p: Product, rows: int, blocks: int, room: int) -> Plan | None:
    """For blocks that each take all columns of so many rows."""
    columns, depth = (estimate(p.nest.size(axes)) for axes in (p.columns, p.depth))
    tiles = [tile for tile in tiles_for(b, p, room) if tile.rows == rows]
    return _quickest(
        [Plan(t, 1, -(-columns // t.columns) * _cycles(b, t, depth, blocks)) for t in tiles]
    )


def _quickest(plans: Collection[Plan]) -> Plan | None:
    return min(plans, key=lambda plan: plan.cycles, default=None)


def _cycles(b: Builder, tile: Tile, depth: int, blocks: int) -> float:
    """The busiest core either works all the time, or waits for memory at each step."""
    own = -(-blocks // b.gpu.cores)
    rounds, steps = -(-own // RESIDENT_BLOCKS), -(-depth // tile.depth)
    staged = (tile.rows + tile.columns) * tile.depth
    step = max(tile.multiplying_cycles + staged / STAGING_RATE, staged / READ_RATE) + BARRIERS
    working = own * (steps * step + tile.finishing_cycles)
    return max(working, rounds * steps * READ) + rounds * FIRST_READ
