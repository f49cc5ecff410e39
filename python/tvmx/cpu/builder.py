"""Writes low-level TIR for one kernel: loops, registers, scratch memory and threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from tvm import DataType, ir, tirx

from tvmx.cpu.bfloat16 import BFLOAT16, stored_as
from tvmx.cpu.choices import Choices
from tvmx.kernel.builder import Memory, StatementBuilder, flat_buffer
from tvmx.kernel.index import (
    Index,
    as_expr,
    greatest,
    is_static,
    least,
    product,
    quotient,
)
from tvmx.kernel.stages import Tensor, dtype_of
from tvmx.target import Cpu

# Waking the pool takes about as long as this many scalar operations do in vector code.
MIN_PARALLEL_WORK = 200_000
CPU_DEVICE = 1

# Writes a constant into a flat array.
Pack = Callable[[np.ndarray, np.ndarray], None]


@dataclass(frozen=True)
class Repacked:
    """A constant parameter that the kernel takes in a layout of its own."""

    param: ir.Var
    pack: Pack
    is_streamed: bool = False  # whether reading it is what takes the kernel its time


class Builder(StatementBuilder):
    def __init__(
        self, cpu: Cpu, choices: Choices | None = None, precision: str = "float32"
    ) -> None:
        super().__init__()
        self.cpu, self.precision = cpu, precision
        self.choices = choices or Choices()
        self.read_once: set[Tensor] = set()  # inputs with one access, free to change layout
        self.constants: set[Tensor] = set()  # those of them that are known at compile time
        self.paired: set[Tensor] = set()  # left operands that a dot product reads as bfloat16
        self.repacked: dict[Tensor, Repacked] = {}
        self._threads: Index | None = None
        self._prologue: list[tirx.Stmt] = []
        self._param_views: dict[Tensor, tirx.Stmt] = {}

    def may_round(self, dtype: str) -> bool:
        """Whether a product's operands of this type may be taken as bfloat16."""
        return dtype == BFLOAT16 or (dtype, self.precision) == ("float32", BFLOAT16)

    def may_pair(self, dtype: str) -> bool:
        return self.may_round(dtype) and self.cpu.bfloat16_dot is not None

    def assign(self, registers: ir.Var, position: Index, value: ir.Expr) -> None:
        super().assign(registers, position, self.kept_wide(value))

    def kept_wide(self, value: ir.Expr) -> ir.Expr:
        """Ready a value for storing.

        TVM narrows loop counters to int32, and would store a vector of them in half the bytes.
        Adding a zero that it cannot see makes it widen them again.
        """
        lanes = value.ty.dtype.lanes
        if not dtype_of(value).startswith("int64x") or isinstance(value, ir.Var):
            return value
        return tirx.Add(value, tirx.Broadcast(self.hide(as_expr(0)), lanes))

    def declare(self, param: Tensor) -> None:
        """Make a parameter addressable."""
        flat = flat_buffer(product(param.shape), stored_as(param.dtype), param.buffer.name)
        self._param_views[param] = tirx.DeclBuffer(flat, data=param.buffer.data)
        self.memories[param] = Memory(flat)

    def finish(self) -> tirx.Stmt:
        views = [view for param, view in self._param_views.items() if param not in self.repacked]
        self._frame.body[:0] = views + self._prologue
        return self._frame.close()

    def scratch(self, size: Index, dtype: str, name: str) -> ir.Var:
        """Memory from the thread's workspace pool, until the end of the enclosing scope."""
        if is_static(size, 1):
            return self.registers(1, dtype, name)
        # Not an AllocBuffer: TVM would shrink or merge it, blind to masked accesses.
        buffer, kind = flat_buffer(size, stored_as(dtype), name), DataType(stored_as(dtype))
        device = (tirx.IntImm("int32", CPU_DEVICE), tirx.IntImm("int32", 0))
        size_bytes = as_expr(greatest(size, 1) * kind.itemsize).astype("uint64")
        request = (*device, size_bytes, int(kind.type_code), kind.bits)
        pointer = tirx.call_intrin(buffer.data.ty, "tirx.TVMBackendAllocWorkspace", *request)
        self.emit(tirx.DeclBuffer(buffer, data=pointer))
        with self.when(tirx.isnullptr(buffer.data)):
            self.emit(tirx.Evaluate(tirx.tvm_throw_last_error()))
        self._scopes[-1].cleanup.append(
            tirx.Evaluate(tirx.TVMBackendFreeWorkspace(*device, buffer.data))
        )
        return buffer

    def allocate(self, tensor: Tensor) -> None:
        self.memories[tensor] = Memory(self.scratch(product(tensor.shape), tensor.dtype, "t"))

    def repack(
        self, tensor: Tensor, size: int, dtype: str, pack: Pack, is_streamed: bool = False
    ) -> ir.Var:
        """Have callers pass a constant packed into `size` elements, and return its buffer."""
        self.repacked[tensor] = Repacked(
            flat_buffer(size, stored_as(dtype), "packed"), pack, is_streamed
        )
        return self.repacked[tensor].param

    def prefetch(self, buffer: ir.Var, offset: Index, level: int = 2) -> None:
        """Ask for a line in the first- or second-level cache. The address need not be valid."""
        address = tirx.address_of(tirx.BufferLoad(buffer, [as_expr(offset)]))
        self.emit(
            tirx.Evaluate(tirx.call_intrin("void", "tirx.prefetch", address, 0, 4 - level, 1))
        )

    @contextmanager
    def walk(self, first: Index, count: Index) -> Iterator[tuple[Index, Callable[[Index], Index]]]:
        """Loop over items in runs that the body picks.

        Yields the next item, and a function that takes up to so many and returns how many it got.
        """
        cursor, end = self.registers(1, "int64", "cursor"), self.index(first + count, "end")
        self.assign(cursor, 0, as_expr(first))

        def take(most: Index) -> Index:
            taken = self.index(least(most, end - item), "run")
            self.assign(cursor, 0, item + taken)
            return taken

        with self._scope() as body:
            item = self.let(cursor[as_expr(0)], "item")
            yield item, take
        self.emit(tirx.While(cursor[as_expr(0)] < end, body.close()))

    @contextmanager
    def runs(
        self, first: Index, count: Index, rows: Index, length: Index
    ) -> Iterator[tuple[Index, Index, Index]]:
        """Cut a run of a grid's items at the ends of its rows. Yields row, first column, count."""
        with self.walk(first, count) as (item, take):
            row, start = self.unravel(item, [rows, length])
            yield row, start, take(length - start)

    @contextmanager
    def share(self, items: Index, work: int) -> Iterator[tuple[Index, Index]]:
        """Give each thread an even run of the items, as its first item and their count.

        The pool's size is read at run time. Too little work stays on the calling thread.
        """
        ways = ("all", "one") if work >= MIN_PARALLEL_WORK else ("one", "all")
        if not work or is_static(items, 1) or self.choices.pick("threads", ways) == "one":
            yield 0, items
            return
        if self._threads is None:
            self._threads = tirx.Var("threads", "int64")
            count = tirx.call_packed("runtime.NumThreads").astype("int64")
            self._prologue.append(tirx.Bind(self._threads, count))
        thread = tirx.Var("thread", "int64")
        with self._scope() as body:
            self._frame = body
            first = self.index(quotient(items * thread, self._threads), "first")
            yield first, self.index(quotient(items * (thread + 1), self._threads) - first, "count")
        self._frame, kind = self._scopes[0], tirx.ForKind.PARALLEL
        self.emit(tirx.For(thread, as_expr(0), self._threads, kind, body.close()))

    def _declare_registers(self, count: int, dtype: str, name: str) -> list[tirx.Stmt]:
        """Unlike an AllocBuffer, the stack costs TVM's passes no analysis of each access."""
        words = -(-count * DataType(dtype).itemsize // 8)
        buffer = flat_buffer(count, stored_as(dtype), name)
        memory = tirx.call_intrin(buffer.data.ty, "tirx.tvm_stack_alloca", "shape", words)
        return [tirx.DeclBuffer(buffer, data=memory)]
