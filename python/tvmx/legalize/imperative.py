"""Writes the CPU kernels that have no stage form: sorts, scans and scatters."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from tvm import ir, tirx

from tvmx.kernel.builder import StatementBuilder, flat_buffer
from tvmx.kernel.index import Index, as_expr, as_index, ceil_div, estimate, least, product
from tvmx.legalize.stages import loops

# With fewer elements, waking the threads takes longer than a pass over them.
_MIN_THREADED_ELEMENTS = 100_000
# A task takes no less of the last axis, so that two seldom write to one cache line.
_MIN_RUN = 256


class ImperativeBuilder(StatementBuilder):
    def finish(self) -> tirx.Stmt:
        return self._frame.close()

    def array(self, size: Index, dtype: str, name: str) -> ir.Var:
        """The size must not be a named index, since TVM moves allocations up."""
        self.emit(allocation := tirx.AllocBuffer(flat_buffer(size, dtype, name)))
        return allocation.buffer

    def variable(self, value: ir.Expr, name: str) -> ir.Var:
        variable = self.registers(1, str(value.ty), name)
        self.assign(variable, 0, value)
        return variable

    @contextmanager
    def tasks(self, count: Index, is_large: bool) -> Iterator[Index]:
        """Loop over independent tasks, on threads if the work is large."""
        kind = tirx.ForKind.PARALLEL if is_large and estimate(count) > 1 else tirx.ForKind.SERIAL
        task = tirx.Var("task", "int64")
        with self._scope() as body:
            self._frame = body
            yield task
        self._frame = self._scopes[0]
        self.emit(tirx.For(task, as_expr(0), as_expr(count), kind, body.close()))

    @contextmanager
    def repeat(self, condition: ir.Expr) -> Iterator[None]:
        with self._scope() as body:
            yield
        self.emit(tirx.While(condition, body.close()))

    def _declare_registers(self, count: int, dtype: str, name: str) -> list[tirx.Stmt]:
        return [tirx.AllocBuffer(flat_buffer(count, dtype, name))]


def threaded_loops(
    shape: Sequence[ir.Expr], body: Callable[..., tirx.Stmt], ordered: Collection[int] = ()
) -> tirx.Stmt:
    """Like `loops`, but only the `ordered` axes must run in order. Threads share another."""
    extents = list(map(as_index, shape))
    runs = [_MIN_RUN if axis == len(shape) - 1 else 1 for axis in range(len(shape))]
    counts = list(map(ceil_div, extents, runs))
    free = [axis for axis, n in enumerate(counts) if axis not in ordered and estimate(n) > 1]
    if not free or estimate(product(extents)) < _MIN_THREADED_ELEMENTS:
        return loops(shape, body)
    b, axis = ImperativeBuilder(), free[0]
    with b.tasks(counts[axis], is_large=True) as task:
        first = task * runs[axis]
        extents[axis] = least(runs[axis], extents[axis] - first) if runs[axis] > 1 else 1
        with b.grid(extents) as coords:
            coords[axis] += first
            b.emit(body(*map(as_expr, coords)))
    return b.finish()
