"""The template for matrix products and convolutions: a tile for each block, via shared memory."""

from dataclasses import replace

from tvm import ir, tirx

from tvmx.cuda.builder import THREADS, Builder
from tvmx.cuda.evaluate import in_memory_order, largest_load
from tvmx.cuda.generic import emit_by_thread
from tvmx.cuda.products import Product
from tvmx.cuda.split import split_reduction
from tvmx.cuda.spread import spread
from tvmx.cuda.staging import stage
from tvmx.cuda.tile_choice import plan_product
from tvmx.cuda.tiles import Tile
from tvmx.kernel.axes import origin
from tvmx.kernel.index import Env, Index, as_expr, ceil_div, quotient


def emit_gemm(b: Builder, p: Product) -> str | None:
    """Launch a product and say how, or decline if the target's blocks are too small."""
    if b.threads != THREADS or (plan := plan_product(b, p)) is None:
        return None
    tile, parts = plan.tile, plan.parts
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
        shared = b.shared(tile.shared_size, tile.dtype, "panels")
        emit_tile(b, p, tile, shared, env, (row, column), part, parts)
    if last:
        emit_by_thread(b, last)
    return f"gemm: {tile}" + (f", in {parts} parts" if last else "")


def column_tiles(p: Product, tile: Tile) -> Index:
    return ceil_div(p.nest.size(p.columns), tile.columns)


def emit_tile(
    b: Builder,
    p: Product,
    tile: Tile,
    shared: ir.Var,
    env: Env,
    place: tuple[Index, Index],
    part: Index = 0,
    parts: int = 1,
) -> None:
    """Have the block compute and store one tile, down and across, over a part of the depth."""
    nest, start = p.nest, origin(p.nest, env)
    depth = in_memory_order(b, nest, p.depth, largest_load(nest, p.left))
    sides = (p.left, p.rows, tile.rows), (p.right, p.columns, tile.columns)
    operands = [
        stage(b, nest, value, (axes, depth), (extent, tile.depth), number, panel, shared)
        for (value, axes, extent), number, panel in zip(sides, place, tile.panels, strict=True)
    ]
    sums = b.registers(tile.sums, "float32", "sums")
    b.fill(sums, 0, tile.sums, tirx.const(0, "float32"))
    steps = ceil_div(nest.size(depth), tile.depth * parts)
    # One step's operands travel from global memory while the last step's are multiplied.
    with b.loop(steps + 1, name="step") as step:
        for operand in operands:
            operand.fetch(start, part * steps + step, as_expr(step) < steps)
        with b.when(as_expr(step) > 0):
            tile.multiply(b, shared, sums)
        b.barrier()
        with b.when(as_expr(step) < steps):
            for operand in operands:
                operand.commit()
        b.barrier()

    rows, columns = (
        spread(b, nest, p.rows, None),
        spread(b, nest, p.columns, nest.output, tile.lanes),
    )
    with (
        tile.results(b, shared, sums) as held,
        b.loop(tile.lanes // columns.lanes, name="lane", unroll=True) as lane,
    ):
        i = b.index(place[0] * tile.rows + held.row, "row")
        j = b.index(quotient(place[1] * tile.columns + held.column, columns.lanes) + lane, "column")
        with b.when(tirx.all(b.below(i, rows.items), b.below(j, columns.items))):
            columns.run(b, start | rows.at(b, i), j).store_output(held.registers, held.first + lane)
