"""A block's tile of a product, and the plain float32 way to multiply one from shared memory."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from tvm import DataType, ir, tirx

from tvmx.cuda.builder import THREADS, Builder, per_vector
from tvmx.cuda.evaluate import LANES
from tvmx.kernel.index import Index, as_expr

STORE_RATE = 8  # results that a core stores in a cycle
# In cycles of a core: a multiplication in every thread, and a number from or to shared memory.
_MULTIPLY, _SHARED_READ, _EXCHANGE = 2.2, 4, 16
# More would not fit the registers, and more in one step would make too much code.
MAX_SUMS, MAX_UNROLLED_SUMS = 72, 288
# The slices of a tile have room to exchange at least so many vectors for each thread at once.
_EXCHANGED_VECTORS = 4


@dataclass(frozen=True)
class Panel:
    """How an operand lies in shared memory.

    A line is a row of the left operand or a column of the right one.
    """

    start: int
    size: int
    line_stride: int
    depth_stride: int

    def at(self, line: Index, depth: Index) -> Index:
        return self.start + line * self.line_stride + depth * self.depth_stride


@dataclass(frozen=True)
class Results:
    """Adjacent columns of a tile's row, which a thread holds in `registers` from `first` on."""

    row: Index
    column: Index
    registers: ir.Var
    first: Index


@dataclass(frozen=True)
class Tile(ABC):
    rows: int
    columns: int
    depth: int  # how far a step goes along the reduction
    dtype: str  # of the operands in shared memory

    @property
    def per_vector(self) -> int:
        return per_vector(self.dtype)

    @property
    def shared_size(self) -> int:
        return sum(panel.size for panel in self.panels)

    @property
    def shared_bytes(self) -> int:
        return self.shared_size * DataType(self.dtype).itemsize

    @property
    def finishing_cycles(self) -> float:
        return self.rows * self.columns / STORE_RATE

    @property
    @abstractmethod
    def multiplying_cycles(self) -> float:
        """Roughly how long a core takes over the products of one step."""

    @property
    @abstractmethod
    def sums(self) -> int:
        """How many each thread keeps."""

    @property
    @abstractmethod
    def lanes(self) -> int:
        """How many columns one `Results` has."""

    @property
    @abstractmethod
    def panels(self) -> tuple[Panel, Panel]:
        """The left operand's and the right one's."""

    @abstractmethod
    def multiply(self, b: Builder, shared: ir.Var, sums: ir.Var) -> None:
        """Add the product of the panels to the threads' sums."""

    @abstractmethod
    def results(self, b: Builder, shared: ir.Var, sums: ir.Var) -> AbstractContextManager[Results]:
        """Loop over a thread's share of the finished tile. This may overwrite the panels."""


@dataclass(frozen=True)
class FloatTile(Tile):
    """A thread takes `height` rows and `width` columns, which lie evenly across the tile.

    A small tile needs only a slice of the block's threads. Each slice then takes a part of every
    step, and the slices add up their sums at the end.
    """

    height: int
    width: int

    def __str__(self) -> str:
        slices = f" by {self.slices} slices" if self.slices > 1 else ""
        return f"tile {self.rows}x{self.columns}{slices}"

    @property
    def slices(self) -> int:
        return THREADS * self.sums // (self.rows * self.columns)

    @property
    def sums(self) -> int:
        return self.height * self.width

    @property
    def lanes(self) -> int:
        return LANES

    @property
    def panels(self) -> tuple[Panel, Panel]:
        # The padding spreads neighbouring rows over the banks.
        left = Panel(0, self.rows * (self.depth + LANES), self.depth + LANES, 1)
        return left, Panel(left.size, self.depth * (self.columns + LANES), 1, self.columns + LANES)

    @property
    def shared_size(self) -> int:
        exchanged = min(self.slices, self.sums // LANES, _EXCHANGED_VECTORS)
        return max(super().shared_size, THREADS * LANES * exchanged)

    @property
    def multiplying_cycles(self) -> float:
        reads = self.height + self.width
        return self.depth / self.slices * max(self.sums * _MULTIPLY, reads * _SHARED_READ)

    @property
    def finishing_cycles(self) -> float:
        return super().finishing_cycles + (self.sums * _EXCHANGE if self.slices > 1 else 0)

    def multiply(self, b: Builder, shared: ir.Var, sums: ir.Var) -> None:
        (left, right), (own, *seat) = self.panels, self._seat(b)
        lefts = b.registers(self.height * LANES, self.dtype, "a")
        rights = b.registers(self.width, self.dtype, "b")
        with b.loop(self.depth // (LANES * self.slices), name="group", unroll=True) as group:
            start = (group * self.slices + own) * LANES
            with b.loop(self.height, unroll=True) as i:
                b.copy(lefts, i * LANES, shared, left.at(self._row(seat, i), start), LANES)
            with b.loop(LANES, name="k", unroll=True) as k:
                with b.loop(self.width // LANES, name="j", unroll=True) as j:
                    at = right.at(self._column(seat, j), start + k)
                    b.copy(rights, j * LANES, shared, at, LANES)
                with (
                    b.loop(self.height, unroll=True) as i,
                    b.loop(self.width, name="j", unroll=True) as j,
                ):
                    at, term = (
                        i * self.width + j,
                        lefts[as_expr(i * LANES + k)] * rights[as_expr(j)],
                    )
                    b.assign(sums, at, sums[as_expr(at)] + term)

    @contextmanager
    def results(self, b: Builder, shared: ir.Var, sums: ir.Var) -> Iterator[Results]:
        own, *seat = self._seat(b)
        vectors = self._own_vectors if self.slices == 1 else self._summed_vectors
        with vectors(b, shared, sums, own) as (vector, registers, first):
            i, j = b.unravel(vector, [self.height, self.width // LANES])
            yield Results(self._row(seat, i), self._column(seat, j), registers, first)

    @contextmanager
    def _own_vectors(
        self, b: Builder, _shared: ir.Var, sums: ir.Var, _own: Index
    ) -> Iterator[tuple[Index, ir.Var, Index]]:
        with b.loop(self.sums // LANES, name="vector", unroll=True) as vector:
            yield vector, sums, vector * LANES

    @contextmanager
    def _summed_vectors(
        self, b: Builder, shared: ir.Var, sums: ir.Var, own: Index
    ) -> Iterator[tuple[Index, ir.Var, Index]]:
        """Every slice publishes its vectors of sums, and then totals a few of them."""
        count, members = self.sums // LANES, THREADS // self.slices
        rounds = -(-count // (self.shared_size // (THREADS * LANES)))
        each = -(-count // rounds)
        member = b.thread - own * members
        with b.loop(rounds, name="round", unroll=True) as turn:
            with b.loop(each, unroll=True) as n, b.when(b.below(turn * each + n, count)):
                at = (n * THREADS + b.thread) * LANES
                b.copy(shared, at, sums, (turn * each + n) * LANES, LANES)
            b.barrier()
            with b.loop(-(-each // self.slices), unroll=True) as share:
                n = b.index(share * self.slices + own)
                vector = b.index(turn * each + n, "vector")
                with b.when(tirx.all(b.below(n, each), b.below(vector, count))):
                    yield vector, self._total(b, shared, n * THREADS + member), 0
            b.barrier()

    def _total(self, b: Builder, shared: ir.Var, first: Index) -> ir.Var:
        total, part = (b.registers(LANES, "float32", name) for name in ("total", "part"))
        b.copy(total, 0, shared, first * LANES, LANES)
        with b.loop(self.slices - 1, 1, "other", unroll=True) as other:
            b.copy(part, 0, shared, (first + other * (THREADS // self.slices)) * LANES, LANES)
            with b.loop(LANES, name="lane", unroll=True) as lane:
                b.assign(total, lane, total[as_expr(lane)] + part[as_expr(lane)])
        return total

    def _seat(self, b: Builder) -> list[Index]:
        """The thread's slice, and its place down and across in it.

        Four neighbours sit in a square, so that pairs of them share each read of shared memory.
        """
        down, across = self.rows // self.height, self.columns // self.width
        own, i, j, low_i, low_j = b.unravel(b.thread, [self.slices, down // 2, across // 2, 2, 2])
        return [own, 2 * i + low_i, 2 * j + low_j]

    def _row(self, seat: list[Index], which: Index) -> Index:
        return which * (self.rows // self.height) + seat[0]

    def _column(self, seat: list[Index], vector: Index) -> Index:
        return (vector * (self.columns // self.width) + seat[1]) * LANES


def float_tiles() -> Iterator[FloatTile]:
    """Many sizes, so that one of them divides a product evenly among the cores."""
    seats, heights, widths, groups = (4, 8, 16), range(2, 9), (4, 8, 12), (1, 2, 3, 4, 8)
    for down, across, height, width, count in itertools.product(
        seats, seats, heights, widths, groups
    ):
        depth, sums = count * LANES * THREADS // (down * across), height * width
        # The panels' padding suits an even count of vectors.
        if depth % (2 * LANES) == 0 and sums <= MAX_SUMS and sums * count <= MAX_UNROLLED_SUMS:
            yield FloatTile(down * height, across * width, depth, "float32", height, width)
