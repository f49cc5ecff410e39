"""A block's tile of a product, and the plain float32 way to multiply one from shared memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from tvm import DataType, ir

from tvmx.cuda.builder import THREADS, VECTOR_BYTES, Builder
from tvmx.cuda.evaluate import LANES
from tvmx.kernel.index import Index, as_expr

# Rows and columns, largest first. Each takes a whole block.
SHAPES = ((128, 128), (128, 64), (64, 64), (128, 32), (32, 64), (64, 32), (16, 64))


@dataclass(frozen=True)
class Panel:
    """How an operand lies in shared memory."""

    size: int
    stride: int  # between rows of the left operand, or columns of the right one
    depth_stride: int


@dataclass(frozen=True)
class Tile(ABC):
    rows: int
    columns: int
    dtype: str  # of the operands in shared memory

    @property
    def sums(self) -> int:
        """How many each thread keeps."""
        return self.rows * self.columns // THREADS

    @property
    def per_vector(self) -> int:
        return VECTOR_BYTES // DataType(self.dtype).itemsize

    @property
    def depth(self) -> int:
        """How far a step goes along the reduction."""
        return 4 * self.per_vector

    @property
    def shared_bytes(self) -> int:
        size = self.panel(self.rows).size + self.panel(self.columns).size
        return size * DataType(self.dtype).itemsize

    @property
    @abstractmethod
    def lanes(self) -> int:
        """How many adjacent columns are adjacent among a thread's sums."""

    @abstractmethod
    def panel(self, extent: int) -> Panel:
        """The layout of an operand with so many rows or columns."""

    @abstractmethod
    def multiply(self, b: Builder, left: ir.Var, right: ir.Var, sums: ir.Var) -> None:
        """Add the product of two panels to the threads' sums."""

    @abstractmethod
    def results(self, b: Builder) -> AbstractContextManager[tuple[Index, Index, Index]]:
        """Loop over a thread's runs of sums. Yields a run's row, column and place in the sums."""


class FloatTile(Tile):
    """A thread takes a few rows and columns, in groups that lie evenly across the tile."""

    def __str__(self) -> str:
        return f"tile {self.rows}x{self.columns}"

    @property
    def lanes(self) -> int:
        return LANES

    def panel(self, extent: int) -> Panel:
        # The padding spreads a transposing store over the banks.
        return Panel((extent + LANES) * self.depth, 1, extent + LANES)

    def multiply(self, b: Builder, left: ir.Var, right: ir.Var, sums: ir.Var) -> None:
        (height, width), seats = self._share, self._seats(b)
        lefts, rights = b.registers(height, self.dtype, "a"), b.registers(width, self.dtype, "b")
        sides = (left, lefts, self.rows, height), (right, rights, self.columns, width)
        with b.loop(self.depth, name="k", unroll=True) as k:
            for (panel, held, extent, count), seat in zip(sides, seats, strict=True):
                group = min(count, LANES)
                for first in range(0, count, group):
                    start = k * self.panel(extent).depth_stride + _place(extent, count, seat, first)
                    b.copy(held, first, panel, start, group)
            with b.loop(height, unroll=True) as i, b.loop(width, name="j", unroll=True) as j:
                at = as_expr(i * width + j)
                b.assign(sums, at, sums[at] + lefts[as_expr(i)] * rights[as_expr(j)])

    @contextmanager
    def results(self, b: Builder) -> Iterator[tuple[Index, Index, Index]]:
        (height, width), (row_seat, column_seat) = self._share, self._seats(b)
        with b.loop(height, unroll=True) as i, b.loop(width // LANES, name="j", unroll=True) as j:
            row = _place(self.rows, height, row_seat, i)
            yield row, _place(self.columns, width, column_seat, j * LANES), i * width + j * LANES

    @property
    def _share(self) -> tuple[int, int]:
        """A thread's count of rows and of columns."""
        width = 2 * LANES if self.sums >= (2 * LANES) ** 2 else LANES
        return self.sums // width, width

    def _seats(self, b: Builder) -> list[Index]:
        height, width = self._share
        return b.unravel(b.thread, [self.rows // height, self.columns // width])


def _place(extent: int, count: int, seat: Index, which: Index) -> Index:
    """Where in an extent one of a thread's `count` rows or columns is."""
    group = min(count, LANES)
    return which // group * (extent // count * group) + seat * group + which % group
