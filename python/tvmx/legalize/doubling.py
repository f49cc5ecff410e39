"""Sorts and scans for a GPU: rounds in which all elements act at once, with a doubling reach."""

import functools
from collections.abc import Callable

from tvm import te, tirx
from tvm.ir import Expr

from tvmx.legalize.scalars import index
from tvmx.legalize.stages import Index, loops, replaced, statement_stage, static

# No axis is longer than 2 to this power.
_MOST_ROUNDS = 48

parallel_loops = functools.partial(loops, kind=tirx.ForKind.PARALLEL)

# Given the buffer to write, the round's number and an element's index.
Round = Callable[[tirx.Buffer, Expr, Index], tirx.Stmt]


def rounds(state: tirx.Buffer, shape: Index, axis: int, step: Round) -> tirx.Stmt:
    """Replace `state` by what `step` makes of it, until the reach covers the axis."""
    following = tirx.decl_buffer(shape, state.dtype, "following", layout=None)
    length = static(shape[axis])

    def keep(*at: Expr) -> tirx.Stmt:
        return tirx.BufferStore(state, tirx.BufferLoad(following, at), at)

    def one_round(number: Expr) -> tirx.Stmt:
        work = parallel_loops(shape, lambda *at: step(following, number, at))
        both = tirx.SeqStmt([work, parallel_loops(shape, keep)])
        return tirx.IfThenElse(index(1) << number < shape[axis], both, None)

    count = _MOST_ROUNDS if length is None else max(length - 1, 0).bit_length()
    return tirx.SeqStmt([tirx.AllocBuffer(following), loops([index(count)], one_round)])


def merge_sort(keys: te.Tensor, axis: int) -> te.Tensor:
    """Return the indices of a stable sort. In each round, sorted runs merge in pairs."""
    shape = list(keys.shape)

    def body(order: tirx.Buffer, source: tirx.Buffer) -> tirx.Stmt:
        def key(at: Index, place: Expr) -> Expr:
            chosen = tirx.BufferLoad(order, replaced(at, axis, place))
            return tirx.BufferLoad(source, replaced(at, axis, chosen))

        def merge(into: tirx.Buffer, number: Expr, at: Index) -> tirx.Stmt:
            """An element moves up by how many of the other run go before it, found by bisection."""
            width, place = index(1) << number, at[axis]
            is_second = tirx.NE(place & width, index(0))
            other = (place ^ width) >> number << number
            count = tirx.decl_buffer([1], "int64", "count", scope="local", layout=None)

            def bisect(bit: Expr) -> tirx.Stmt:
                more = count[0] + (width >> bit)
                theirs, own = key(at, other + more - 1), key(at, place)
                is_before = tirx.Select(is_second, theirs <= own, theirs < own)
                advance = tirx.IfThenElse(is_before, tirx.BufferStore(count, more, [0]), None)
                exists = tirx.all(more <= width, other + more <= shape[axis])
                return tirx.IfThenElse(exists, advance, None)

            moved = replaced(at, axis, (place & ~width) + count[0])
            return tirx.SeqStmt(
                [
                    tirx.AllocBuffer(count),
                    tirx.BufferStore(count, index(0), [0]),
                    loops([number + 1], bisect),
                    tirx.BufferStore(into, tirx.BufferLoad(order, at), moved),
                ]
            )

        start = parallel_loops(shape, lambda *at: tirx.BufferStore(order, at[axis], at))
        return tirx.SeqStmt([start, rounds(order, shape, axis, merge)])

    return statement_stage(shape, "int64", [keys], body, "order")
