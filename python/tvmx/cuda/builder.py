"""Writes low-level TIR for one GPU kernel: launches, the three kinds of memory, and barriers."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from tvm import DataType, ir, sym, tirx

from tvmx.cuda.narrow import fits_int32, narrowed
from tvmx.kernel.builder import Memory, StatementBuilder
from tvmx.kernel.index import (
    Index,
    as_expr,
    as_index,
    ceil_div,
    greatest,
    is_static,
    least,
    product,
    quotient,
)
from tvmx.kernel.stages import Tensor
from tvmx.target import Gpu

THREADS = 256
VECTOR_BYTES = 16
READS_UNDER_WAY = 12


class Builder(StatementBuilder):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self.gpu = gpu
        self.threads = min(THREADS, power_of_two_below(gpu.max_threads))  # in a full block
        self.thread: Index = 0  # the running one's place in its block
        self._has_barrier = False

    def declare(self, param: Tensor) -> None:
        """Make a parameter addressable."""
        flat = _buffer(product(param.shape), param.dtype, param.buffer.name, "global")
        self._scopes[0].declarations.append(tirx.DeclBuffer(flat, data=param.buffer.data))
        self.memories[param] = Memory(flat)

    def allocate(self, tensor: Tensor) -> None:
        """Give an intermediate a place in global memory, unless it has one."""
        if tensor not in self.memories:
            self.memories[tensor] = Memory(self.workspace(product(tensor.shape), tensor.dtype))

    def workspace(self, size: Index, dtype: str) -> ir.Var:
        declarations = _allocation(greatest(size, 1), dtype, "workspace", "global")
        self._scopes[0].declarations += declarations
        return declarations[-1].buffer

    def shared(self, count: int, dtype: str, name: str) -> ir.Var:
        self._frame.declarations += _allocation(max(count, 1), dtype, name, "shared")
        return self._frame.declarations[-1].buffer

    def registers(self, count: int, dtype: str, name: str = "r") -> ir.Var:
        self._frame.declarations += self._declare_registers(count, dtype, name)
        return self._frame.declarations[-1].buffer

    def finish(self) -> tirx.Stmt:
        return self._close_frame()

    @contextmanager
    def launch(self, blocks: Index, threads: int) -> Iterator[Index]:
        """Run the body in each thread of so many blocks, and yield the block's number.

        If the count may be 0 or more than a grid holds, each block of the grid takes several turns.
        """
        bound = self.analyzer.const_int_bound(as_expr(blocks))
        fits = bound.min_value > 0 and bound.max_value <= self.gpu.max_blocks
        grid = blocks if fits else greatest(least(blocks, self.gpu.max_blocks), 1)
        block, thread = self._counter("block", grid), self._counter("thread", threads)
        self.thread, self._has_barrier = as_index(thread), False
        with self._scope() as self._frame:
            if fits:
                yield as_index(block)
            else:
                with self.loop(ceil_div(blocks - as_index(block), grid), name="turn") as turn:
                    yield self.index(turn * grid + as_index(block), "item")
                    if self._has_barrier:
                        self.barrier()
        body, self._frame = narrowed(self._close_frame(), self.analyzer), self._scopes[0]
        # Without this mark, TVM adds barriers of its own, even where threads diverge.
        body = tirx.AttrStmt(0, "hand_threaded", 1, body)
        if self.gpu.is_cuda:
            # Otherwise ptxas spills registers to fit more blocks on a core.
            body = tirx.AttrStmt(0, "tirx.launch_bounds_min_blocks_per_sm", 1, body)
        for var, tag, count in ((thread, "threadIdx.x", threads), (block, "blockIdx.x", grid)):
            extent = as_expr(count).astype(var.ty.dtype)
            span = ir.Range(tirx.const(0, var.ty.dtype), extent)
            axis = tirx.IterVar(span, var, tirx.IterVar.ThreadIndex, tag)
            body = tirx.AttrStmt(axis, "thread_extent", extent, body)
        if not is_static(blocks, 0):
            self.emit(body)

    @contextmanager
    def each_thread(self, count: Index) -> Iterator[Index]:
        """Launch a thread for each of so many items."""
        threads = min(max(count, 1), self.threads) if isinstance(count, int) else self.threads
        with self.launch(ceil_div(count, threads), threads) as block:
            item = self.index(block * threads + self.thread, "item")
            with self.when(self.below(item, count)):
                yield item

    def barrier(self) -> None:
        self._has_barrier = True
        self.emit(tirx.Evaluate(tirx.call_intrin("void", "tirx.tvm_storage_sync", "shared")))

    @contextmanager
    def loop(
        self, count: Index, first: Index = 0, name: str = "i", unroll: bool | int = False
    ) -> Iterator[Index]:
        """An array stays in registers only if the loops that index it are unrolled.

        A number for `unroll` says how many iterations to write out at a time.
        """
        if is_static(count, 1):
            yield first
            return
        var = self._counter(name, count)
        with self._scope() as body:
            yield as_index(var) + first
        start, extent = (as_expr(n).astype(var.ty.dtype) for n in (0, count))
        hints = {"pragma_unroll": extent if unroll is True else as_expr(unroll)} if unroll else {}
        self.emit(tirx.For(var, start, extent, tirx.ForKind.SERIAL, body.close(), None, hints))

    def reading_loop(self, count: Index) -> AbstractContextManager[Index]:
        """A loop over global memory, which has the reads of several iterations under way."""
        return self.loop(count, name="step", unroll=READS_UNDER_WAY)

    def index(self, value: Index, name: str = "i") -> Index:
        """Name an index, in 32 bits if it fits, and remember its range."""
        if isinstance(value := as_index(value), int):
            return value
        bound = self.analyzer.const_int_bound(value)
        var = self.hide(self._in_32_bits(value) if fits_int32(bound) else value, name)
        self.analyzer.update(var, bound)
        return as_index(var)

    def unravel(self, flat: Index, extents: Sequence[Index]) -> list[Index]:
        """By remainders, whose ranges are known. A position past the end gives junk."""
        coords: list[Index] = [0] * len(extents)
        moving = [dim for dim, extent in enumerate(extents) if not is_static(extent, 1)]
        for dim in reversed(moving[1:]):
            extent = greatest(extents[dim], 1)
            coords[dim] = self.index(tirx.truncmod(as_expr(flat), as_expr(extent)))
            flat = self.index(quotient(flat, extent))
        for dim in moving[:1]:
            coords[dim] = flat
        return coords

    def below(self, index: Index, limit: Index) -> ir.Expr:
        """`index < limit`, as a constant if that holds for every thread."""
        index, limit = as_expr(index), as_expr(limit)
        highest = self.analyzer.const_int_bound(index).max_value
        always = highest < self.analyzer.const_int_bound(limit).min_value
        return tirx.const(True, "bool") if always else tirx.LT(index, limit)

    def is_multiple(self, index: Index, unit: int) -> bool:
        steps = sym.Analyzer().modular_set(self.analyzer.simplify(as_expr(index)))
        return bool(steps.coeff % unit == 0 and steps.base % unit == 0)

    def copy(self, into: ir.Var, at: Index, source: ir.Var, start: Index, count: int) -> None:
        """Copy adjacent elements, as one vector if both ends are aligned."""
        if not (
            has_vectors(str(into.ty.dtype.dtype), count)
            and self.is_multiple(at, count)
            and self.is_multiple(start, count)
        ):
            with self.loop(count, name="lane", unroll=True) as lane:
                self.assign(into, at + lane, source[as_expr(start + lane)])
            return
        first, second = (tirx.Ramp(as_expr(i), as_expr(1), count) for i in (at, start))
        self.emit(tirx.BufferStore(into, tirx.BufferLoad(source, [second]), [first]))

    def fill(self, registers: ir.Var, first: Index, count: int, value: ir.Expr) -> None:
        with self.loop(count, first, unroll=True) as position:
            self.assign(registers, position, value)

    def fill_vector(self, registers: ir.Var, first: Index, count: int, value: ir.Expr) -> None:
        """The same, but nvcc then keeps pairs of halves packed."""
        vector = self.registers(count, registers.ty.dtype.dtype)
        self.fill(vector, 0, count, value)
        self.copy(registers, first, vector, 0, count)

    def _in_32_bits(self, value: ir.Expr) -> ir.Expr:
        """nvcc does not know that an index is positive, and a signed division costs more."""
        if isinstance(value, tirx.Div | tirx.Mod):
            bounds = [self.analyzer.const_int_bound(side) for side in (value.a, value.b)]
            if all(fits_int32(bound) and bound.min_value >= 0 for bound in bounds):
                value = type(value)(
                    *(x.astype("int32").astype("uint32") for x in (value.a, value.b))
                )
        return value.astype("int32")

    def _close_frame(self) -> tirx.Stmt:
        """The mark keeps TVM from merging the frame's buffers, blind to views and to barriers."""
        frame = self._frame
        # TVM would also drop memory that nothing mentions, yet keep its view.
        views = [stmt for stmt in frame.declarations if isinstance(stmt, tirx.DeclBuffer)]
        mentions = [tirx.Evaluate(view.buffer.data) for view in views]
        inside = replace(frame, declarations=mentions).close()
        return replace(frame, body=[tirx.AttrStmt(0, "extern_scope", 0, inside)]).close()

    def _counter(self, name: str, count: Index) -> ir.Var:
        bound = self.analyzer.const_int_bound(as_expr(count))
        var = tirx.Var(name, "int32" if fits_int32(bound) else "int64")
        self.analyzer.update(var, sym.ConstIntBound(0, max(bound.max_value - 1, 0)))
        return var

    def _declare_registers(self, count: int, dtype: str, name: str) -> list[tirx.Stmt]:
        return _allocation(count, dtype, name, "local")


def per_vector(dtype: str) -> int:
    return VECTOR_BYTES // DataType(dtype).itemsize


def has_vectors(dtype: str, count: int) -> bool:
    fits = 1 < count <= per_vector(dtype)
    return fits and dtype in ("float32", "float16", "bfloat16", "int32", "uint32")


def power_of_two_below(number: int) -> int:
    """The largest one that is at most `number`, and at least 1."""
    return 1 << (max(number, 1).bit_length() - 1)


def power_of_two_above(number: int) -> int:
    return power_of_two_below(2 * number - 1)


def _allocation(size: Index, dtype: str, name: str, scope: str) -> list[tirx.Stmt]:
    """Memory and a view of it. TVM would shrink memory that it saw accessed, at times wrongly."""
    memory, view = (_buffer(size, dtype, name, scope) for _ in range(2))
    return [tirx.AllocBuffer(memory), tirx.DeclBuffer(view, data=memory.data)]


def _buffer(size: Index, dtype: str, name: str, scope: str) -> ir.Var:
    # TVM widens each index to the type of the extent.
    extent = tirx.const(size, "int32") if isinstance(size, int) and size < 2**31 else as_expr(size)
    return tirx.decl_buffer(
        [extent], dtype, name, scope=scope, data_alignment=VECTOR_BYTES, layout=None
    )
