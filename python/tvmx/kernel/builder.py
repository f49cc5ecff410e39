"""Writes the statements that every target's kernels have: named values, loops and branches."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tvm import ir, sym, tirx

from tvmx.kernel.index import Index, as_expr, as_index, is_static, quotient
from tvmx.kernel.stages import Tensor, dtype_of


@dataclass(frozen=True)
class Memory:
    """Where a tensor lives: in a flat buffer, compact unless it has strides."""

    buffer: ir.Var
    strides: Sequence[Index] | None = None
    base: Index = 0


@dataclass
class _Scope:
    declarations: list[tirx.Stmt] = field(default_factory=list)
    body: list[tirx.Stmt] = field(default_factory=list)
    cleanup: list[tirx.Stmt] = field(default_factory=list)
    slots: dict[str, ir.Var] = field(default_factory=dict)  # by dtype, for `hide`

    def close(self) -> tirx.Stmt:
        stmts = [*self.declarations, *self.body, *reversed(self.cleanup)]
        if not stmts:
            return tirx.Evaluate(tirx.IntImm("int32", 0))
        return stmts[0] if len(stmts) == 1 else tirx.SeqStmt(stmts)


class StatementBuilder(ABC):
    def __init__(self) -> None:
        self.memories: dict[Tensor, Memory] = {}
        self.analyzer = sym.Analyzer()  # knows the range of each loop
        self._scopes = [_Scope()]
        self._frame = self._scopes[0]  # the outermost scope of the running thread

    def emit(self, stmt: tirx.Stmt) -> None:
        self._scopes[-1].body.append(stmt)

    def let(self, value: ir.Expr, name: str = "v") -> ir.Expr:
        """Name a value, so that it is computed once."""
        if isinstance(value, ir.Var | tirx.IntImm | tirx.FloatImm):
            return value
        if isinstance(value.value if isinstance(value, tirx.Broadcast) else value, ir.TensorLoad):
            return self._bind(value, name)
        # TVM substitutes a bound expression into its uses, which takes exponential time on a chain.
        return self.hide(value, name)

    def hide(self, value: ir.Expr, name: str = "v") -> ir.Expr:
        """Name a value that TVM cannot see into, by a trip through memory that LLVM removes."""
        dtype, frame = dtype_of(value), self._frame
        if dtype not in frame.slots:
            frame.declarations += self._declare_registers(1, dtype, "slot")
            frame.slots[dtype] = frame.declarations[-1].buffer
        slot = frame.slots[dtype]
        self.assign(slot, 0, value)
        return self._bind(slot[as_expr(0)], name)

    def _bind(self, value: ir.Expr, name: str) -> ir.Var:
        var = tirx.Var(name, dtype_of(value))
        self.emit(tirx.Bind(var, value))
        return var

    def index(self, value: Index, name: str = "i") -> Index:
        """Name an index, unless it is static."""
        return value if isinstance(value, int) else as_index(self.let(as_index(value), name))

    def unravel(self, flat: Index, extents: Sequence[Index]) -> list[Index]:
        """The coordinates of a position in a row-major grid."""
        coords = []
        for extent in reversed(extents[1:]):
            outer = flat if is_static(extent, 1) else self.index(quotient(flat, extent))
            coords.append(0 if is_static(extent, 1) else self.index(flat - outer * extent))
            flat = outer
        return [flat, *reversed(coords)] if extents else []

    def registers(self, count: int, dtype: str, name: str = "r") -> ir.Var:
        """A thread's own small array. It stays in registers if its indices are static."""
        declarations = self._declare_registers(count, dtype, name)
        self._scopes[-1].body += declarations
        return declarations[-1].buffer

    def assign(self, registers: ir.Var, position: Index, value: ir.Expr) -> None:
        self.emit(tirx.BufferStore(registers, value, [as_expr(position)]))

    @contextmanager
    def loop(self, count: Index, first: Index = 0, name: str = "i") -> Iterator[Index]:
        if is_static(count, 1):
            yield first
            return
        var = tirx.Var(name, "int64")
        if not (isinstance(count, int) and count <= 0):
            self.analyzer.bind(var, ir.Range.from_min_extent(as_expr(0), as_expr(count)))
        with self._scope() as body:
            yield as_index(var + first)
        self.emit(tirx.For(var, as_expr(0), as_expr(count), tirx.ForKind.SERIAL, body.close()))

    @contextmanager
    def grid(self, extents: Sequence[Index]) -> Iterator[list[Index]]:
        if not extents:
            yield []
            return
        with self.loop(extents[0]) as outer, self.grid(extents[1:]) as inner:
            yield [outer, *inner]

    @contextmanager
    def when(self, condition: ir.Expr | bool) -> Iterator[None]:
        with self._scope() as body:
            yield
        condition = tirx.IntImm("bool", condition) if isinstance(condition, bool) else condition
        self.emit(tirx.IfThenElse(condition, body.close(), None))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other arm of the `when` that has just ended."""
        branch = self._scopes[-1].body.pop()
        with self._scope() as body:
            yield
        self.emit(tirx.IfThenElse(branch.condition, branch.then_case, body.close()))

    @contextmanager
    def _scope(self) -> Iterator[_Scope]:
        self._scopes.append(_Scope())
        yield self._scopes[-1]
        self._scopes.pop()

    @abstractmethod
    def _declare_registers(self, count: int, dtype: str, name: str) -> list[tirx.Stmt]:
        """The statements that make a thread's own array. The last one declares its buffer."""


def flat_buffer(size: Index, dtype: str, name: str) -> ir.Var:
    return tirx.decl_buffer([as_expr(size)], dtype, name, data_alignment=1, layout=None)
