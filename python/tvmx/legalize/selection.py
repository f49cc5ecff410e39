"""A CPU's stable sort, which stops at the first `k` elements of each row.

Candidates pile up until there are twice `k`. A merge sort then keeps the better half, whose last
element rules out most of those still to come. A full sort is the case that fills the pile once.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import ir, te, tirx
from tvm.ir import Expr

from tvmx.kernel.builder import StatementBuilder, flat_buffer
from tvmx.kernel.index import Index, as_expr, as_index, ceil_div, estimate, least, product
from tvmx.legalize.scalars import is_nan, wide
from tvmx.legalize.stages import statement_stage

# With fewer elements, waking the threads takes longer than the sort.
MIN_PARALLEL_ELEMENTS = 4096


def first_places(
    x: te.Tensor, axis: int, k: Expr, key: Callable[[Expr], Expr], descending: bool
) -> te.Tensor:
    """Return the indices of each row's `k` elements with the least `key`, an int64, in order."""
    shape = [*x.shape[:axis], k, *x.shape[axis + 1 :]]

    def body(out: tirx.Buffer, source: tirx.Buffer) -> tirx.Stmt:
        b = _Builder()
        others = [as_index(n) for dim, n in enumerate(x.shape) if dim != axis]
        length = as_index(x.shape[axis])
        with b.rows(product(others), length) as row:
            coords = list(map(as_expr, b.unravel(row, others)))

            def at(place: Index) -> list[Expr]:
                return [*coords[:axis], as_expr(place), *coords[axis:]]

            def element(place: Index) -> Expr:
                return tirx.BufferLoad(source, at(place))

            pile = _select(b, element, key, descending, length, as_index(k))
            with b.loop(as_index(k)) as i:
                b.emit(tirx.BufferStore(out, pile.places[pile.start[0] + i], at(i)))
        return b.finish()

    return statement_stage(shape, "int64", [x], body, "places")


class _Builder(StatementBuilder):
    def finish(self) -> tirx.Stmt:
        return self._frame.close()

    def array(self, size: Index, dtype: str, name: str) -> ir.Var:
        self.emit(allocation := tirx.AllocBuffer(flat_buffer(size, dtype, name)))
        return allocation.buffer

    def variable(self, value: Index, name: str) -> ir.Var:
        variable = self.registers(1, "int64", name)
        self.assign(variable, 0, as_expr(value))
        return variable

    @contextmanager
    def rows(self, count: Index, length: Index) -> Iterator[Index]:
        is_large = estimate(count) > 1 and estimate(count * length) >= MIN_PARALLEL_ELEMENTS
        kind = tirx.ForKind.PARALLEL if is_large else tirx.ForKind.SERIAL
        row = tirx.Var("row", "int64")
        with self._scope() as body:
            self._frame = body
            yield row
        self._frame = self._scopes[0]
        self.emit(tirx.For(row, as_expr(0), as_expr(count), kind, body.close()))

    @contextmanager
    def repeat(self, condition: Expr) -> Iterator[None]:
        with self._scope() as body:
            yield
        self.emit(tirx.While(condition, body.close()))

    def _declare_registers(self, count: int, dtype: str, name: str) -> list[tirx.Stmt]:
        return [tirx.AllocBuffer(flat_buffer(count, dtype, name))]


@dataclass(frozen=True)
class _Pile:
    """Each array has two halves of `capacity`, and the candidates are in the one at `start`."""

    keys: ir.Var
    places: ir.Var
    capacity: Index
    start: ir.Var
    size: ir.Var


def _select(
    b: _Builder,
    element: Callable[[Index], Expr],
    key: Callable[[Expr], Expr],
    descending: bool,
    length: Index,
    k: Index,
) -> _Pile:
    capacity = least(2 * k, length)  # not named, since TVM moves allocations up
    # One more, since a merge reads the element after a run that it has used up.
    keys, places = (b.array(2 * capacity + 1, "int64", name) for name in ("keys", "places"))
    pile = _Pile(keys, places, capacity, b.variable(0, "start"), b.variable(0, "size"))
    cursor = b.variable(0, "cursor")

    def add(place: Expr) -> None:
        slot = b.index(pile.start[0] + pile.size[0])
        b.assign(keys, slot, key(element(place)))
        b.assign(places, slot, place)
        b.assign(pile.size, 0, pile.size[0] + 1)

    with b.loop(k) as place:
        add(as_expr(place))
    b.assign(cursor, 0, as_expr(k))
    is_sorted = b.variable(0, "is_sorted")
    with b.repeat(tirx.all(k > as_expr(0), tirx.any(cursor[0] < length, is_sorted[0] < 1))):
        bar = b.let(wide(element(places[pile.start[0] + k - 1])), "bar")
        takes_all = b.let(tirx.any(is_sorted[0] < 1, is_nan(bar)))
        with b.repeat(tirx.all(cursor[0] < length, pile.size[0] < capacity)):
            place = b.let(cursor[0], "place")
            value = wide(element(place))
            beats = tirx.any(value > bar, is_nan(value)) if descending else value < bar
            with b.when(tirx.any(takes_all, beats)):
                add(place)
            b.assign(cursor, 0, place + 1)
        _sort(b, pile)
        b.assign(pile.size, 0, as_expr(k))
        b.assign(is_sorted, 0, as_expr(1))
    return pile


def _sort(b: _Builder, pile: _Pile) -> None:
    """Merge ever longer runs from one half into the other, with no branch on the keys."""
    size, width = b.let(pile.size[0], "size"), b.variable(1, "width")
    with b.repeat(width[0] < size):
        run, source = b.let(width[0], "run"), b.let(pile.start[0], "source")
        target = b.index(pile.capacity - source, "target")
        with b.loop(b.index(ceil_div(size, 2 * run))) as pair:
            first = b.index(pair * 2 * run, "first")
            middle, end = (b.index(source + least(first + n * run, size)) for n in (1, 2))
            left, right = b.variable(source + first, "left"), b.variable(middle, "right")
            with b.loop(b.index(end - source - first), b.index(target + first)) as slot:
                i, j = b.let(left[0]), b.let(right[0])
                is_less = b.let(pile.keys[j] < pile.keys[i]).astype("int64")
                step = b.let((is_less | (i >= middle).astype("int64")) & (j < end).astype("int64"))
                chosen = b.let(tirx.Select(step > 0, j, i))
                for array in (pile.keys, pile.places):
                    b.assign(array, slot, array[chosen])
                b.assign(left, 0, i + 1 - step)
                b.assign(right, 0, j + step)
        b.assign(pile.start, 0, as_expr(target))
        b.assign(width, 0, 2 * run)
