"""Recognises a nest as a matrix product, and gives it its left operand and its epilogue."""

from collections.abc import Callable
from dataclasses import dataclass

from tvm import ir, tirx

from tvmx.cpu import vectors
from tvmx.cpu.bfloat16 import BFLOAT16
from tvmx.cpu.builder import Builder
from tvmx.cpu.evaluate import Point, lanes_for, repeated_places
from tvmx.cpu.tile import Left, Tile, line_length, size_of
from tvmx.cpu.vectors import Lanes, for_vectors
from tvmx.kernel.axes import is_ragged, merge_axes, offset_of, origin, with_group_axis
from tvmx.kernel.index import (
    Env,
    Index,
    ceil_div,
    estimate,
    is_static,
    least,
    product,
    quotient,
)
from tvmx.kernel.nest import Access, Nest, Reduction
from tvmx.kernel.stages import dtype_of

SUMS = ("float32", "float64", "int32", "int64")
FEW_ROWS = 4
MIN_GROUP = 4  # output channels


@dataclass(frozen=True)
class Contraction:
    """`sum(left * right)`, where only `right` varies along the output's innermost axis.

    Either operand may be of a narrower type than the sum.
    """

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
    def dtype(self) -> str:
        return dtype_of(self.reduction.term)

    @property
    def paired(self) -> bool:
        """Whether a step takes two bfloat16 of the depth. `operands.py` sees to it that it can."""
        return dtype_of(self.left) == BFLOAT16

    @property
    def has_few_rows(self) -> bool:
        """Whether it takes as long as reading its right operand does."""
        return is_few(self.nest.size(self.rows))

    @property
    def steps(self) -> Index:
        return quotient(self.nest.size(self.reduction.axes), 1 + self.paired)

    @property
    def stored_left(self) -> Access:
        """The left operand, once it is known to be in place."""
        access = self.nest.values[self.left]
        assert isinstance(access, Access)
        return access

    def note(self, b: Builder) -> str:
        """What a template adds to its report, if there was a choice of precision."""
        if self.paired:
            return ", in bfloat16"
        return f", in {self.dtype}" if b.may_round(dtype_of(self.right)) else ""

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
        *outer, (extent, stride) = [(extent, strides[axis]) for axis, extent in loops.items()]
        return [*outer, (quotient(extent, 2), 2) if self.paired else (extent, stride)]

    def left_operand(
        self, b: Builder, row: Callable[[Index], Index], depth: list[tuple[Index, Index]]
    ) -> Left:
        return Left(b.memories[self.stored_left.tensor].buffer, row, depth, self.paired)

    def left_offset(self, b: Builder, env: Env) -> Index:
        return Point(b, self.nest, origin(self.nest, env)).position(self.stored_left)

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
            dtype = access.tensor.dtype
            large = estimate(product(access.tensor.shape)) * size_of(dtype) > b.cpu.l2_bytes // 2
            if large and offset.is_affine() and is_static(offset.strides[self.column], 1):
                start = b.index(point.position(access))
                # A row that starts within a line reaches into one more.
                length = line_length(dtype)
                for line in range(0, tile.columns + is_ragged(self.columns, length), length):
                    b.prefetch(b.memories[access.tensor].buffer, start + line)

    def finish_row(
        self, b: Builder, env: Env, first: Index, width: Index, sums: ir.Var, offset: Index
    ) -> None:
        """Run the epilogue on `width` finished sums of one row, from column `first` on."""
        lanes = lanes_for(b, self.nest, self.dtype)

        def finish(column: Index, used: Lanes) -> None:
            at = origin(self.nest, env) | {self.column: first + column}
            point = Point(b, self.nest, at, self.column, used)
            total = vectors.load(sums, offset + column, Lanes(used.count))
            point.known[self.reduction.result] = b.let(total)
            point.store_output()

        for_vectors(b, width, lanes, finish, is_ragged(self.columns, lanes.count))


def is_few(rows: Index) -> bool:
    return isinstance(rows, int) and rows <= FEW_ROWS


def as_contraction(b: Builder, nest: Nest) -> Contraction | None:
    """For a grouped convolution, the result's nest is a new one, with an axis for the groups.

    Groups that fit several to a vector are left to the rule, which takes them side by side.
    """
    if plain := _match(nest):
        return plain
    grouped = with_group_axis(nest, MIN_GROUP)
    if grouped is None or nest.reduction is None:
        return None
    loads, lanes = nest.loads(nest.reduction.term), lanes_for(b, nest)
    if any(repeated_places(b, nest, load, nest.axes[-1], lanes) for load in loads):
        return None
    return _match(grouped)


def unwidened(factor: ir.Expr) -> ir.Expr:
    """What a factor is cast from, if that is a narrower type of its own kind."""
    if not isinstance(factor, tirx.Cast):
        return factor
    narrow, wide = dtype_of(factor.value), dtype_of(factor)
    alike = all("float" in t for t in (narrow, wide)) or all("int" in t for t in (narrow, wide))
    return factor.value if alike and size_of(narrow) < size_of(wide) else factor


def _match(nest: Nest) -> Contraction | None:
    reduction = nest.reduction
    if reduction is None or reduction.combiner is not tirx.Add or not reduction.axes:
        return None
    term, init = reduction.term, reduction.init
    from_zero = isinstance(init, tirx.FloatImm | tirx.IntImm) and init.value == 0
    if not (nest.axes and from_zero and isinstance(term, tirx.Mul) and dtype_of(term) in SUMS):
        return None
    *others, column = nest.axes
    sides = (term.b, term.a) if column in nest.reached(term.a) else (term.a, term.b)
    left, right = map(unwidened, sides)
    loaded = (s in nest.origins or isinstance(nest.values.get(s), Access) for s in (left, right))
    if not all(loaded):
        return None
    if column in nest.reached(left) or column not in nest.reached(right):
        return None
    if any(is_static(extent, 0) for extent in nest.extents.values()):
        return None
    rows = [axis for axis in others if axis not in nest.reached(right)]
    batch = [axis for axis in others if axis in nest.reached(right)]
    return Contraction(nest, reduction, left, right, column, rows, batch)
