"""Recognises a nest as a matrix product, and gives it its operands and its epilogue."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import ir, tirx

from tvmx.cpu import vectors
from tvmx.cpu.builder import Builder
from tvmx.cpu.evaluate import Point, lanes_for
from tvmx.cpu.maps import Span, read_block
from tvmx.cpu.tile import FLOAT, LINE, Place, Tile
from tvmx.cpu.vectors import Lanes, for_vectors
from tvmx.kernel.axes import Loops, is_ragged, merge_axes, offset_of, origin, with_group_axis
from tvmx.kernel.index import (
    Env,
    Index,
    ceil_div,
    dot,
    estimate,
    is_static,
    least,
    product,
    row_major,
)
from tvmx.kernel.nest import Access, Nest, Reduction
from tvmx.kernel.stages import dtype_of

MIN_GROUP = 4  # output channels


@dataclass(frozen=True)
class Contraction:
    """`sum(left * right)`, where only `right` varies along the output's innermost axis."""

    nest: Nest
    reduction: Reduction
    left: ir.Var
    right: ir.Var
    column: ir.Var
    rows: list[ir.Var]  # the other axes that `right` ignores
    batch: list[ir.Var]

    @property
    def columns(self) -> Index:
        return self.nest.extents[self.column]

    @property
    def stored_left(self) -> Access:
        """The left operand, once it is known to be in place."""
        access = self.nest.values[self.left]
        assert isinstance(access, Access)
        return access

    def left_in_place(self) -> Access | None:
        """The left operand, if it is a tensor that the depth axes walk in even strides."""
        access = self.nest.values[self.left]
        if not isinstance(access, Access):
            return None
        offset = self.nest.offset(access)
        named = any(var in self.nest.values for var in self.nest.reached(offset.rest))
        linear = all(axis in offset.strides for axis in self.reduction.axes)
        return access if linear and not named else None

    def depth_axes(self) -> list[ir.Var]:
        """The reduction's axes, in the order that walks the left operand forwards."""
        strides = self.nest.offset(self.stored_left).strides
        return sorted(self.reduction.axes, key=lambda axis: -estimate(strides[axis]))

    def depth_loops(self, b: Builder) -> list[tuple[Index, Index]]:
        """The extent and the left operand's stride of each loop over the depth."""
        strides = offset_of(b, self.nest, self.stored_left).strides
        loops = merge_axes(b, self.nest, self.depth_axes(), self.left)
        return [(extent, strides[axis]) for axis, extent in loops.items()]

    def left_offset(self, b: Builder, env: Env) -> Index:
        return Point(b, self.nest, origin(self.nest, env)).position(self.stored_left)

    def pack_constant(
        self, b: Builder, tile: Tile, batch: Loops, order: Sequence[ir.Var]
    ) -> ir.Var | None:
        """Pack a constant right operand at compile time, as [batch, panel, depth, column]."""
        nest, access = self.nest, self.nest.values[self.right]
        if not (isinstance(access, Access) and access.tensor in b.constants):
            return None
        loops = batch | {axis: nest.extents[axis] for axis in [*order, self.column]}
        offset = nest.offset(access)
        if not (offset.is_affine() and all(map(is_static, [*loops.values(), nest.size(loops)]))):
            return None
        shape = [estimate(extent) for extent in loops.values()]
        strides = [offset.strides[axis] for axis in loops]
        if not all(map(is_static, strides)):
            return None
        batches, depth = math.prod(shape[: len(batch)]), math.prod(shape[len(batch) : -1])
        panels, width = -(-shape[-1] // tile.columns), tile.columns

        def pack(array: np.ndarray, into: np.ndarray) -> None:
            flat = array.reshape(-1)[offset.rest :]
            view = np.lib.stride_tricks.as_strided(flat, shape, np.multiply(strides, flat.itemsize))
            packed = into.reshape(batches, panels, depth, width)
            for panel in range(panels):
                part = view[..., panel * width : (panel + 1) * width].reshape(batches, depth, -1)
                packed[:, panel, :, : part.shape[-1]] = part
                packed[:, panel, :, part.shape[-1] :] = 0

        return b.repack(access.tensor, batches * panels * depth * width, pack)

    def pack_panel(
        self, b: Builder, tile: Tile, env: Env, first: Index, into: Place, order: Sequence[ir.Var]
    ) -> None:
        """Copy the panel of the right operand that starts at column `first`, at run time."""
        nest = self.nest
        loops = merge_axes(b, nest, order, self.right)
        (*outer, inner), extents = loops, list(loops.values())
        columns = Span(self.column, first, self.panel_width(b, tile, first))
        with b.grid(extents[:-1]) as coords:
            start = into.offset + dot([*coords, 0], row_major(extents)) * into.stride

            def put(row: Index, column: Index, vector: ir.Expr, used: Lanes) -> None:
                place = start + row * into.stride + column
                vectors.store(b, into.buffer, place, vector, Lanes(used.count))

            at = origin(nest, env) | dict(zip(outer, coords, strict=True))
            rows = Span(inner, 0, extents[-1])
            read_block(b, nest, self.right, at, rows, columns, lanes_for(b, nest), put)

    def panel_width(self, b: Builder, tile: Tile, first: Index) -> Index:
        if is_static(ceil_div(self.columns, tile.columns), 1):
            return self.columns
        if not is_ragged(self.columns, tile.columns):
            return tile.columns
        return b.index(least(self.columns - first, tile.columns), "width")

    def prefetch_row(self, b: Builder, env: Env, first: Index, tile: Tile) -> None:
        """Ask for the lines that the epilogue will touch in tensors too large to be in cache."""
        nest = self.nest
        point = Point(b, nest, origin(nest, env) | {self.column: first})
        factors = {*nest.loads(self.left), *nest.loads(self.right)}
        for access in (nest.output, *(load for load in nest.loads() if load not in factors)):
            offset = offset_of(b, nest, access)
            large = estimate(product(access.tensor.shape)) * FLOAT > b.cpu.l2_bytes // 2
            if large and offset.is_affine() and is_static(offset.strides[self.column], 1):
                start = b.index(point.position(access))
                # A row that starts within a line reaches into one more.
                for line in range(0, tile.columns + is_ragged(self.columns, LINE), LINE):
                    b.prefetch(b.memories[access.tensor].buffer, start + line)

    def finish_row(
        self, b: Builder, env: Env, first: Index, width: Index, sums: ir.Var, offset: Index
    ) -> None:
        """Run the epilogue on `width` finished sums of one row, from column `first` on."""
        lanes = lanes_for(b, self.nest)

        def finish(column: Index, used: Lanes) -> None:
            at = origin(self.nest, env) | {self.column: first + column}
            point = Point(b, self.nest, at, self.column, used)
            total = vectors.load(sums, offset + column, Lanes(used.count))
            point.known[self.reduction.result] = b.let(total)
            point.store_output()

        for_vectors(b, width, lanes, finish, is_ragged(self.columns, lanes.count))


def as_contraction(nest: Nest) -> Contraction | None:
    """For a grouped convolution, the result's nest is a new one, with an axis for the groups."""
    if plain := _match(nest):
        return plain
    grouped = with_group_axis(nest, MIN_GROUP)
    return _match(grouped) if grouped else None


def _match(nest: Nest) -> Contraction | None:
    reduction = nest.reduction
    if reduction is None or reduction.combiner is not tirx.Add or not reduction.axes:
        return None
    term, init = reduction.term, reduction.init
    from_zero = isinstance(init, tirx.FloatImm) and init.value == 0
    if not (nest.axes and from_zero and isinstance(term, tirx.Mul) and dtype_of(term) == "float32"):
        return None
    *others, column = nest.axes
    left, right = (term.b, term.a) if column in nest.reached(term.a) else (term.a, term.b)
    if not all(isinstance(side, ir.Var) and side in nest.values for side in (left, right)):
        return None
    if column in nest.reached(left) or column not in nest.reached(right):
        return None
    if any(is_static(extent, 0) for extent in nest.extents.values()):
        return None
    rows = [axis for axis in others if axis not in nest.reached(right)]
    batch = [axis for axis in others if axis in nest.reached(right)]
    return Contraction(nest, reduction, left, right, column, rows, batch)
