"""The template for 3x3 convolutions by Winograd's F(4x4, 3x3), with a quarter of the products.

Transformed weights are four times as large, and reading them would cost more than the products
save. So the plain weights are read, and transformed a piece at a time in the first-level cache.
"""

from collections.abc import Sequence

from tvm import ir, tirx

from tvmx.cpu import vectors
from tvmx.cpu.builder import Builder
from tvmx.cpu.evaluate import Point
from tvmx.cpu.panels import pack_constant, pack_panel
from tvmx.cpu.tile import (
    Left,
    Place,
    Product,
    Stream,
    multiply,
    rows_in_tile,
)
from tvmx.cpu.vectors import Lanes
from tvmx.cpu.winograd_choice import Convolution
from tvmx.cpu.winograd_transforms import (
    OUTPUTS,
    POINTS,
    TAPS,
    filter_row,
    transform_filter,
    transform_input,
    transform_output,
)
from tvmx.kernel.axes import point_at
from tvmx.kernel.index import (
    Env,
    Index,
    as_expr,
    ceil_div,
    estimate,
    is_static,
    least,
    product,
)


def emit_winograd(b: Builder, convolution: Convolution) -> str:
    _Winograd(b, convolution).emit()
    return f"winograd: {convolution.plan}{convolution.window.c.note(b)}"


class _Winograd:
    def __init__(self, b: Builder, convolution: Convolution) -> None:
        window, plan = convolution.window, convolution.plan
        self.b, self.window, self.plan, self.source = b, window, plan, convolution.source
        self.c, self.tile, self.lanes = window.c, plan.tile, Lanes(plan.tile.lanes)
        nest = self.c.nest
        self.channels = estimate(nest.extents[window.channel])
        self.grid = {axis: nest.extents[axis] for axis in self.c.rows}
        self.grid |= {axis: ceil_div(nest.extents[axis], OUTPUTS) for axis in window.axes}
        # A line apart from a power of two, so that the 36 points fall in different cache sets.
        self.input_stride = plan.block * plan.chunk + 16
        self.sum_stride = (plan.block + self.tile.rows) * self.tile.columns + 16

    def emit(self) -> None:
        b, c, tile, plan = self.b, self.c, self.tile, self.plan
        depth = [self.window.channel, *self.window.taps]
        packed = pack_constant(b, c, tile, {}, depth, tile.dtype)
        patches = b.index(product(self.grid.values()))
        blocks, panels = ceil_div(patches, plan.block), ceil_div(c.columns, tile.columns)
        panel_size = self.channels * TAPS**2 * tile.columns
        with b.share(blocks * panels, c.nest.work()) as (first, count):
            chunks = self.channels // plan.chunk
            self.inputs = b.scratch(chunks * POINTS**2 * self.input_stride, "float32", "inputs")
            self.sums = b.scratch(POINTS**2 * self.sum_stride, "float32", "sums")
            self.filters = b.scratch(POINTS * plan.chunk * tile.columns, "float32", "filters")
            width = max(plan.chunk, tile.columns)
            self.halfway = b.scratch(POINTS**2 * width, "float32", "halfway")
            self.outputs = b.scratch(OUTPUTS**2 * tile.columns, "float32", "outputs")
            weights = b.scratch(panel_size, "float32", "panel") if packed is None else packed
            with b.runs(first, count, blocks, panels) as (block, start, run):
                top = b.index(block * plan.block, "top")
                held = rows_in_tile(b, plan.block, top, patches)
                # A short last block repeats its last patch, which costs less than more tile shapes.
                rows = min(plan.block, patches) if isinstance(patches, int) else held
                with b.loop(rows, name="patch") as patch:
                    self._transform_patch(self._corner(top + least(patch, held - 1)), patch)
                with b.loop(run, start, "panel") as panel:
                    column = panel * tile.columns
                    place = Place(
                        weights, 0 if packed is None else panel * panel_size, tile.columns
                    )
                    if packed is None:
                        pack_panel(b, c, tile, {}, column, place, depth)
                    self._multiply(place, rows)
                    with b.loop(held, name="patch") as patch:
                        self._finish_patch(self._corner(top + patch), patch, column, place)

    def _corner(self, patch: Index) -> dict[ir.Var, Index]:
        """The first output of a patch."""
        at = point_at(self.b, self.grid, patch)
        return at | {axis: self.b.index(at[axis] * OUTPUTS) for axis in self.window.axes}

    def _pixel(self, corner: Env, y: Index, x: Index, channel: Index, lanes: Lanes) -> ir.Expr:
        """The padded image, from a patch's corner. Past its end, the last pixel is read again."""
        source, (height, width) = self.source, self.window.axes
        coords = [corner.get(coord, 0) for coord in self.window.image.coords[:-3]]
        for dim, axis, step in ((-3, height, y), (-2, width, x)):
            coords.append(least(corner[axis] + step, source.output.tensor.shape[dim] - 1))
        pairs = zip(source.output.coords, [*coords, channel], strict=True)
        env = {axis: coord for axis, coord in pairs if not is_static(axis)}
        point = Point(self.b, source, env, source.axes[-1], lanes)
        return lanes.spread(point.value(source.value))

    def _transform_patch(self, corner: Env, patch: Index) -> None:
        b, lanes, chunk = self.b, self.lanes, self.plan.chunk
        with b.loop(self.channels // chunk) as turn:
            with b.grid([POINTS, chunk // lanes.count]) as (x, v):
                lane = v * lanes.count
                column = [
                    self._pixel(corner, y, x, turn * chunk + lane, lanes) for y in range(POINTS)
                ]
                self._store(
                    self.halfway, x * chunk + lane, POINTS * chunk, transform_input(b, column)
                )
            with b.grid([POINTS, chunk // lanes.count]) as (y, v):
                lane = v * lanes.count
                row = self._load(self.halfway, y * POINTS * chunk + lane, chunk, POINTS)
                start = (turn * POINTS + y) * POINTS * self.input_stride + patch * chunk + lane
                self._store(self.inputs, start, self.input_stride, transform_input(b, row))

    def _multiply(self, weights: Place, held: Index) -> None:
        """For each of the 36 points, multiply the block's patches by a panel of filters."""
        b, tile, plan = self.b, self.tile, self.plan
        chunk, columns = plan.chunk, tile.columns
        chunk_size, tiles = chunk * TAPS**2 * columns, -(-plan.block // tile.rows)
        share = -(-chunk_size // (POINTS**2 * tiles * chunk))
        with b.grid([self.channels // chunk, POINTS]) as (turn, y):
            start = weights.offset + turn * chunk_size
            row = filter_row(b, y, self.lanes)
            with b.grid([chunk, tile.vectors]) as (channel, v):
                lane = v * tile.lanes
                first = start + channel * TAPS**2 * columns + lane
                taps = self._load(weights.buffer, first, columns, TAPS**2)
                points = transform_filter(b, row, taps)
                self._store(self.filters, channel * columns + lane, chunk * columns, points)
            with b.grid([POINTS, ceil_div(held, tile.rows)]) as (x, i):
                point, top = y * POINTS + x, i * tile.rows
                base = (turn * POINTS**2 + point) * self.input_stride + top * chunk
                left = Left(self.inputs, lambda r: base + r * chunk, [(chunk, 1)])
                filters = Place(self.filters, x * chunk * columns, columns)
                sums = Place(self.sums, point * self.sum_stride + top * columns, columns)
                ahead = start + chunk_size + (point * tiles + i) * chunk * share
                streams = [Stream(weights.buffer, b.index(ahead), share, share)]
                rows = rows_in_tile(b, tile.rows, top, held)
                multiply(b, tile, Product(left, filters, sums, turn > 0, streams), rows, held)

    def _finish_patch(self, corner: Env, patch: Index, column: Index, weights: Place) -> None:
        b, c, lanes, columns = self.b, self.c, self.lanes, self.tile.columns
        with b.grid([POINTS, self.tile.vectors]) as (x, v):
            lane = v * lanes.count
            start = x * self.sum_stride + patch * columns + lane
            sums = self._load(self.sums, start, POINTS * self.sum_stride, POINTS)
            self._store(
                self.halfway, x * columns + lane, POINTS * columns, transform_output(b, sums)
            )
        total = b.registers(1, lanes.of("float32"), "total")
        b.assign(total, 0, lanes.spread(tirx.const(0, "float32")))
        with b.grid([OUTPUTS, self.tile.vectors]) as (y, v):
            lane = v * lanes.count
            row = transform_output(
                b, self._load(self.halfway, y * POINTS * columns + lane, columns, POINTS)
            )
            self._store(self.outputs, y * OUTPUTS * columns + lane, columns, row)
            b.assign(total, 0, total[as_expr(0)] + sum(row[1:], row[0]))
        magnitude = tirx.abs(vectors.fold_lanes(b, total[as_expr(0)], tirx.Add))
        with b.when(tirx.any(tirx.isnan(magnitude), magnitude > tirx.max_value("float32"))):
            self._convolve_directly(corner, weights)
        width = c.panel_width(b, self.tile, column)
        height_axis, width_axis = self.window.axes
        reach = [rows_in_tile(b, OUTPUTS, corner[a], c.nest.extents[a]) for a in self.window.axes]
        with b.grid(reach) as (y, x):
            at = {
                **corner,
                height_axis: corner[height_axis] + y,
                width_axis: corner[width_axis] + x,
            }
            c.finish_row(b, at, column, width, self.outputs, (y * OUTPUTS + x) * columns)

    def _convolve_directly(self, corner: Env, weights: Place) -> None:
        """The transforms spread an infinity or a NaN over a whole patch, so redo such a patch."""
        b, lanes, columns = self.b, self.lanes, self.tile.columns
        with b.grid([OUTPUTS, OUTPUTS, self.tile.vectors]) as (y, x, v):
            total = b.registers(1, lanes.of("float32"), "total")
            b.assign(total, 0, lanes.spread(tirx.const(0, "float32")))
            with b.loop(self.channels * TAPS**2) as step:
                channel, down, across = b.unravel(step, [self.channels, TAPS, TAPS])
                pixel = self._pixel(corner, y + down, x + across, channel, Lanes())
                tap = vectors.load(
                    weights.buffer, weights.offset + step * columns + v * lanes.count, lanes
                )
                b.assign(total, 0, lanes.spread(pixel) * tap + total[as_expr(0)])
            place = (y * OUTPUTS + x) * columns + v * lanes.count
            vectors.store(b, self.outputs, place, total[as_expr(0)], lanes)

    def _load(self, buffer: ir.Var, start: Index, stride: int, count: int) -> list[ir.Expr]:
        return [
            self.b.let(vectors.load(buffer, start + i * stride, self.lanes)) for i in range(count)
        ]

    def _store(self, buffer: ir.Var, start: Index, stride: int, values: Sequence[ir.Expr]) -> None:
        for i, value in enumerate(values):
            vectors.store(self.b, buffer, start + i * stride, value, self.lanes)
