"""The pieces that kernels are written from: reductions, broadcast reads and plain loops."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence

from tvm import sym, te, tirx
from tvm.ir import Expr, StringImm
from tvm.target import Target

from tvmx.kernel.index import as_index
from tvmx.kernel.index import same as same_index
from tvmx.legalize.scalars import index, limits

Index = Sequence[Expr]

_COMBINERS = {"sum": tirx.Add, "prod": tirx.Mul, "max": tirx.Max, "min": tirx.Min}


def on_gpu() -> bool:
    target = Target.current(allow_none=True)
    return target is not None and "gpu" in target.keys


def static(extent: Expr | int) -> int | None:
    if isinstance(extent, int):
        return extent
    return extent.value if isinstance(extent, tirx.IntImm) else None


def same(a: Expr | int, b: Expr | int) -> bool:
    """Whether two extents are equal for every value of their symbols."""
    return same_index(as_index(a), as_index(b))


def may_be_negative(extent: Expr) -> bool:
    """Whether it is not certain that an extent is at least 0 when its symbols are."""
    if static(extent) is not None:
        return int(extent) < 0
    analyzer = sym.Analyzer()
    for symbol in tirx.analysis.undefined_vars(extent):
        analyzer.update(symbol, sym.ConstIntBound(0, sym.ConstIntBound.POS_INF))
    return not analyzer.can_prove(extent >= 0)


def is_empty(shape: Iterable[Expr]) -> bool:
    return any(static(extent) == 0 for extent in shape)


def product(extents: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.mul, extents, index(1))


def flatten_index(indices: Index, shape: Index) -> Expr:
    flat = index(0)
    for i, extent in zip(indices, shape, strict=True):
        flat = flat * extent + i
    return flat


def unflatten_index(flat: Expr, shape: Index) -> list[Expr]:
    indices = [flat // product(shape[axis + 1 :]) for axis in range(len(shape))]
    return indices[:1] + [i % extent for i, extent in zip(indices[1:], shape[1:], strict=True)]


def replaced(items: Sequence[Expr], axis: int, item: Expr) -> list[Expr]:
    return [*items[:axis], item, *items[axis + 1 :]]


def broadcast_shape(shapes: Iterable[Index]) -> list[Expr]:
    """Return the common shape of operands whose extents, on each axis, are 1 or all the same."""
    columns = itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=index(1))
    return [next((n for n in column if static(n) != 1), index(1)) for column in columns][::-1]


def broadcast_index(indices: Index, shape: Index) -> list[Expr]:
    """Map an index of a broadcast result to an index of its operand."""
    trailing = indices[len(indices) - len(shape) :]
    return [index(0) if static(n) == 1 else i for i, n in zip(trailing, shape, strict=True)]


def broadcast_read(operand: te.Tensor | Expr, indices: Index) -> Expr:
    if not isinstance(operand, te.Tensor):
        return operand
    return operand(*broadcast_index(indices, operand.shape))


def fold(kind: str, extents: Index, term: Callable[..., Expr]) -> Expr:
    """Return the sum, prod, max or min of `term(*k)` over a box, as the body of a stage."""
    axes = [te.reduce_axis((0, extent), name=f"k{n}") for n, extent in enumerate(extents)]
    value = term(*[axis.var for axis in axes])
    if not axes:
        return value
    if kind in ("max", "min"):
        identity = limits(value.ty)[kind == "min"]
    else:
        identity = tirx.const(int(kind == "prod"), str(value.ty))
    if is_empty(extents):
        return identity
    a, b = tirx.Var("a", value.ty), tirx.Var("b", value.ty)
    combiner = tirx.CommReducer([a], [b], [_COMBINERS[kind](a, b)], [identity])
    return tirx.Reduce(combiner, [value], axes, tirx.const(True, "bool"), 0)


class Rows:
    """A shape whose axes are divided into those that a reduction runs along, and the rest."""

    def __init__(self, shape: Index, axes: Iterable[int] | None, keepdims: bool = False) -> None:
        rank = len(shape)
        self.axes = list(range(rank)) if axes is None else [int(axis) % rank for axis in axes]
        self.extents = [shape[axis] for axis in sorted(self.axes)]
        self.length = product(self.extents)
        self._rank = rank
        self._kept = [axis for axis in range(rank) if keepdims or axis not in self.axes]
        self.shape = [index(1) if axis in self.axes else shape[axis] for axis in self._kept]

    def row(self, indices: Index) -> list[Expr]:
        """Return the index of the row that holds an element."""
        return [index(0) if axis in self.axes else indices[axis] for axis in self._kept]

    def along(self, indices: Index) -> list[Expr]:
        """Return an element's place in its row."""
        return [indices[axis] for axis in self.axes]

    def element(self, row: Index, place: Index) -> list[Expr]:
        """Return the index of a row's element, from its place on the reduced axes in order."""
        at = dict(zip(self._kept, row, strict=True))
        at.update(zip(sorted(self.axes), place, strict=True))
        return [at[axis] for axis in range(self._rank)]

    def reduce(self, kind: str, term: Callable[..., Expr], name: str) -> te.Tensor:
        """Return a stage that folds `term(*element index)` over each row."""
        return self.map(
            lambda *row: fold(kind, self.extents, lambda *k: term(*self.element(row, k))), name
        )

    def map(self, value: Callable[..., Expr], name: str) -> te.Tensor:
        """Return a stage with one value a row."""
        return te.compute(self.shape, value, name=name)


def loops(
    shape: Index, body: Callable[..., tirx.Stmt], kind: tirx.ForKind = tirx.ForKind.SERIAL
) -> tirx.Stmt:
    """Return loops that run `body(*index)` in row-major order."""
    variables = [tirx.Var(f"i{axis}", "int64") for axis in range(len(shape))]
    nest = body(*variables)
    for variable, extent in reversed(list(zip(variables, shape, strict=True))):
        nest = tirx.For(variable, index(0), extent, kind, nest)
    return nest


def assertion(condition: Expr, error: type[Exception], message: str) -> tirx.Stmt:
    # The constructor takes the condition first, whatever its Python signature says.
    return tirx.AssertStmt(condition, StringImm(error.__name__), [StringImm(message)])


def statement_stage(
    shape: Index, dtype: str, inputs: Sequence[te.Tensor], body: Callable[..., tirx.Stmt], name: str
) -> te.Tensor:
    """Return a stage written as statements: `body(out, *inputs)`, all of them buffers."""

    def buffer(extents: Index, element: object, label: str) -> tirx.Buffer:
        return tirx.decl_buffer(extents, element, label, layout=None)

    return te.extern(
        [list(shape)],
        list(inputs),
        lambda ins, outs: body(outs[0], *ins),
        name=name,
        in_buffers=[buffer(x.shape, x.dtype, x.op.name) for x in inputs],
        out_buffers=[buffer(shape, dtype, name)],
    )
