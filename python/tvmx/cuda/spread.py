"""Numbers the points of some axes as items, each a short run that one thread takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import ir

from tvmx.cuda.builder import Builder
from tvmx.cuda.evaluate import LANES, Run, is_contiguous
from tvmx.kernel.axes import Loops, is_ragged, merge_axes, point_at
from tvmx.kernel.index import Env, Index, product, quotient
from tvmx.kernel.nest import Access, Nest


@dataclass(frozen=True)
class Spread:
    nest: Nest
    loops: Loops
    lanes: int = 1  # points in an item, along the innermost loop

    @property
    def size(self) -> Index:
        return product(self.loops.values())

    @property
    def items(self) -> Index:
        return quotient(self.size, self.lanes)

    @property
    def inner(self) -> ir.Var | None:
        return next(reversed(self.loops), None)

    def at(self, b: Builder, item: Index) -> dict[ir.Var, Index]:
        """The first point of an item."""
        if self.lanes == 1:
            return point_at(b, self.loops, item)
        runs = quotient(self.loops[self.inner], self.lanes)
        point = point_at(b, self.loops | {self.inner: runs}, item)
        return point | {self.inner: point[self.inner] * self.lanes}

    def run(self, b: Builder, env: Env, item: Index) -> Run:
        return Run(b, self.nest, {**env, **self.at(b, item)}, self.inner, self.lanes)


def spread(
    b: Builder,
    nest: Nest,
    axes: Sequence[ir.Var],
    along: Access | None,
    lanes: int = LANES,
    value: ir.Expr | None = None,
) -> Spread:
    """Items are vectors if the innermost axis walks `along` contiguously, and divides evenly.

    If the points serve only one `value` of the nest, more of the axes may merge.
    """
    plain = Spread(nest, merge_axes(b, nest, axes, value if isinstance(value, ir.Var) else None))
    if along is None or plain.inner is None or is_ragged(plain.loops[plain.inner], lanes):
        return plain
    fits = is_contiguous(b, nest, along, plain.inner, lanes)
    return Spread(nest, plain.loops, lanes) if fits else plain
