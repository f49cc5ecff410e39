"""Recognises a nest as a batch of matrix products. A convolution is one, read implicitly."""

from dataclasses import dataclass

from tvm import ir, tirx

from tvmx.kernel.axes import with_group_axis
from tvmx.kernel.index import estimate, is_static
from tvmx.kernel.nest import Nest
from tvmx.kernel.stages import dtype_of

# With fewer rows or columns, a tile would be mostly padding, and a plain reduction does better.
MIN_EXTENT = 8


@dataclass(frozen=True)
class Product:
    """`sum(left * right)` in float32. Only `left` varies along rows, only `right` along columns."""

    nest: Nest
    left: ir.Expr
    right: ir.Expr
    batch: list[ir.Var]
    rows: list[ir.Var]
    columns: list[ir.Var]
    depth: list[ir.Var]

    @property
    def operand_dtype(self) -> str:
        """The type that holds both operands exactly."""
        dtypes = {dtype_of(self.left), dtype_of(self.right)}
        return dtypes.pop() if len(dtypes) == 1 else "float32"


def as_product(nest: Nest) -> Product | None:
    """For a grouped convolution, the result's nest is a new one, with an axis for the groups."""
    if plain := _match(nest):
        return plain
    grouped = with_group_axis(nest, MIN_EXTENT)
    return _match(grouped) if grouped else None


def _match(nest: Nest) -> Product | None:
    reduction = nest.reduction
    if (
        reduction is None
        or reduction.combiner is not tirx.Add
        or not (reduction.axes and nest.axes)
    ):
        return None
    term = reduction.term
    if not isinstance(term, tirx.Mul) or dtype_of(term) != "float32" or is_static(nest.size(), 0):
        return None
    left, right = map(_before_widening, (term.a, term.b))
    if nest.axes[-1] not in nest.reached(right):
        left, right = right, left
    rows = [axis for axis in nest.axes if axis not in nest.reached(right)]
    others = [axis for axis in nest.axes if axis in nest.reached(right)]
    batch = [axis for axis in others if axis in nest.reached(left)]
    columns = [axis for axis in others if axis not in nest.reached(left)]
    if min(estimate(nest.size(rows)), estimate(nest.size(columns))) < MIN_EXTENT:
        return None
    return Product(nest, left, right, batch, rows, columns, reduction.axes)


def _before_widening(factor: ir.Expr) -> ir.Expr:
    is_wider = isinstance(factor, tirx.Cast) and dtype_of(factor.value) in ("float16", "bfloat16")
    return factor.value if is_wider else factor
