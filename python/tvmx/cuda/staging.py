"""An operand's way from global memory through registers into a panel of shared memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import DataType, ir, tirx

from tvmx.cuda.builder import THREADS, Builder, per_vector
from tvmx.cuda.evaluate import Run, is_contiguous, largest_load
from tvmx.cuda.spread import Spread, spread
from tvmx.cuda.tiles import Panel
from tvmx.kernel.index import Env, Index, as_expr
from tvmx.kernel.nest import Nest

# Global memory moves in pieces of this size.
SECTOR_BYTES = 32


@dataclass(frozen=True)
class Operand:
    b: Builder
    value: ir.Expr
    lines: Spread
    depth: Spread
    shape: tuple[int, int]  # of the panel, in items of `lines` and `depth`
    tile: Index  # which one, along the lines
    along_depth: bool  # the direction in which neighbouring threads read
    panel: Panel
    shared: ir.Var
    held: ir.Var

    @property
    def lanes(self) -> int:
        return self.lines.lanes * self.depth.lanes

    @property
    def stride(self) -> int:
        """How far apart in the panel two elements are that are read side by side."""
        return self.panel.depth_stride if self.along_depth else self.panel.line_stride

    def fetch(self, env: Env, step: Index, wanted: ir.Expr) -> None:
        """Read a step's panel into registers, with zeros beyond the operand's edges."""
        b, nest = self.b, self.lines.nest
        with self._items() as (first, line, place):
            i, k = b.index(self.tile * self.shape[0] + line), b.index(step * self.shape[1] + place)
            exists = tirx.all(b.below(i, self.lines.items), b.below(k, self.depth.items))
            # Outside the branch, so that a thread's items share this arithmetic.
            at = {**env, **self.lines.at(b, i), **self.depth.at(b, k)}
            with b.when(tirx.all(wanted, exists)):
                axis = (self.depth if self.along_depth else self.lines).inner
                Run(b, nest, at, axis, self.lanes).evaluate(self.value, self.held, first)
            with b.otherwise():
                b.fill_vector(self.held, first, self.lanes, tirx.const(0, self.held.ty.dtype.dtype))

    def commit(self) -> None:
        b = self.b
        with self._items() as (first, i, k):
            at = self.panel.at(i * self.lines.lanes, k * self.depth.lanes)
            if self.stride == 1:
                b.copy(self.shared, at, self.held, first, self.lanes)
                return
            with b.loop(self.lanes, name="lane", unroll=True) as lane:
                b.assign(self.shared, at + lane * self.stride, self.held[as_expr(first + lane)])

    @contextmanager
    def _items(self) -> Iterator[tuple[Index, Index, Index]]:
        """Loop over a thread's items. Yields the place in `held`, the line and the depth."""
        b, (outer, inner) = self.b, self.shape if self.along_depth else self.shape[::-1]
        # Where the panel transposes, neighbours that read on past a sector would share a bank.
        sector = SECTOR_BYTES // (self.lanes * DataType(self.held.ty.dtype.dtype).itemsize)
        run = sector if self.stride > 1 and inner % sector == 0 else inner
        with b.loop(-(-outer * inner // THREADS), unroll=True) as turn:
            item = b.index(turn * THREADS + b.thread, "item")
            with b.when(b.below(item, outer * inner)):
                high, other, low = b.unravel(item, [inner // run, outer, run])
                along = high * run + low
                yield turn * self.lanes, *((other, along) if self.along_depth else (along, other))


def reads_along_depth(b: Builder, nest: Nest, value: ir.Expr, lines: list[ir.Var]) -> bool:
    load = largest_load(nest, value)
    return load is None or not is_contiguous(b, nest, load, lines[-1])


def stage(
    b: Builder,
    nest: Nest,
    value: ir.Expr,
    axes: tuple[list[ir.Var], list[ir.Var]],
    extents: tuple[int, int],
    tile: Index,
    panel: Panel,
    shared: ir.Var,
) -> Operand:
    """`axes` and `extents` are those of the panel's lines, and of its depth."""
    load, dtype = largest_load(nest, value), str(shared.ty.dtype.dtype)
    along_depth = reads_along_depth(b, nest, value, axes[0])
    lanes = per_vector(dtype)
    is_whole = extents[0] % lanes == 0
    lines = spread(b, nest, axes[0], load if is_whole and not along_depth else None, lanes, value)
    depth = spread(b, nest, axes[1], load if along_depth else None, lanes, value)
    shape = extents[0] // lines.lanes, extents[1] // depth.lanes
    count = -(-shape[0] * shape[1] // THREADS) * lines.lanes * depth.lanes
    held = b.registers(count, dtype, "held")
    return Operand(b, value, lines, depth, shape, tile, along_depth, panel, shared, held)
