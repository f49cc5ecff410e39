"""A CPU's stable sort, which stops at the first `k` elements of each row.

The best `k` so far are the leaves of a tournament for last place. Its root rules out most of the
elements still to come, a block at a time. At the end, the tree gives up its leaves last to first.
"""

from collections.abc import Callable
from typing import NamedTuple

from tvm import te, tirx
from tvm.ir import Expr

from tvmx.kernel.index import (
    Index,
    as_expr,
    as_index,
    ceil_div,
    estimate,
    greatest,
    least,
    product,
    same,
)
from tvmx.legalize.imperative import ImperativeBuilder
from tvmx.legalize.scalars import like, limits, negate, wide
from tvmx.legalize.stages import statement_stage

# With fewer elements, waking the threads takes longer than the sort.
MIN_PARALLEL_ELEMENTS = 4096
BLOCK = 32  # elements, one to each bit of a mask
_PLACE_BITS = 61


def first_places(
    x: te.Tensor, axis: int, k: Expr, key: Callable[[Expr], Expr], descending: bool
) -> te.Tensor:
    """Return the indices of each row's `k` elements with the least `key`, an int64, in order."""
    shape = [*x.shape[:axis], k, *x.shape[axis + 1 :]]
    others = [as_index(n) for dim, n in enumerate(x.shape) if dim != axis]
    length, count = as_index(x.shape[axis]), as_index(k)

    def body(out: tirx.Buffer, source: tirx.Buffer) -> tirx.Stmt:
        b = ImperativeBuilder()
        is_large = estimate(product(others) * length) >= MIN_PARALLEL_ELEMENTS
        with b.tasks(product(others), is_large) as row, b.when(count > 0):
            coords = list(map(as_expr, b.unravel(row, others)))

            def at(place: Index) -> list[Expr]:
                return [*coords[:axis], as_expr(place), *coords[axis:]]

            def element(place: Index) -> Expr:
                return tirx.BufferLoad(source, at(place))

            tree = _Tournament(b, count, length, lambda place: key(element(place)))
            if not same(count, length):
                _offer_the_rest(b, tree, element, descending, count, length)
            with b.loop(count) as i:
                b.emit(tirx.BufferStore(out, tree.last_place(), at(count - 1 - i)))
                tree.drop_last()
        return b.finish()

    return statement_stage(shape, "int64", [x], body, "places")


class _Rank(NamedTuple):
    """A key and then a place, as one number. Each word has a bit to spare for a subtraction."""

    high: Expr
    low: Expr


class _Tournament:
    """Node `n` holds the later in order of nodes `2n` and `2n + 1`.

    The way from a leaf to the root does not depend on the keys, so no load waits for a comparison.
    """

    def __init__(
        self, b: ImperativeBuilder, size: Index, length: Index, key_at: Callable[[Index], Expr]
    ) -> None:
        self._b, self._key_at = b, key_at
        self._nodes = b.array(4 * size, "int64", "nodes")
        self._leaves = b.array(length, "int64", "leaves")  # by place
        with b.loop(size) as place:
            self._write(size + place, self._rank_at(as_expr(place)))
            b.assign(self._leaves, place, as_expr(size + place))
        with b.loop(size - 1) as i:
            node = size - 1 - i
            self._write(node, self._later(self._read(2 * node), self._read(2 * node + 1)))

    def last_place(self) -> Expr:
        return self._read(1).low & as_expr(2**_PLACE_BITS - 1)

    def offer(self, place: Expr) -> None:
        rank = self._rank_at(place)
        with self._b.when(self._gap(rank, self._read(1)) >= 0):
            self._b.assign(self._leaves, place, self._replace_last(rank))

    def drop_last(self) -> None:
        self._replace_last(_Rank(limits("int64")[0] >> 1, as_expr(-1)))

    def _rank_at(self, place: Expr) -> _Rank:
        key = self._b.let(self._key_at(place), "key")
        return _Rank(self._b.let(key >> 1), self._b.let((key & 1) << _PLACE_BITS | place))

    def _replace_last(self, rank: _Rank) -> Expr:
        """Return the leaf that changed."""
        b, leaf = self._b, self._b.let(self._leaves[self.last_place()], "leaf")
        self._write(leaf, rank)
        node, high, low = (b.variable(value, "held") for value in (leaf, *rank))
        with b.repeat(node[0] > 1):
            child = b.let(node[0], "child")
            later = self._later(_Rank(b.let(high[0]), b.let(low[0])), self._read(child ^ 1))
            self._write(child >> 1, later)
            for variable, value in zip((node, high, low), (child >> 1, *later), strict=True):
                b.assign(variable, 0, value)
        return leaf

    def _gap(self, first: _Rank, second: _Rank) -> Expr:
        """A number that is negative if `second` comes before `first`."""
        return self._b.let(self._b.let(second.high - first.high) + ((second.low - first.low) >> 63))

    def _later(self, first: _Rank, second: _Rank) -> _Rank:
        """Chosen by a mask, since LLVM would turn a select into a branch that it cannot predict."""
        mask = self._b.let(self._gap(first, second) >> 63)
        pairs = zip(first, second, strict=True)
        return _Rank(*(self._b.let(y ^ ((x ^ y) & mask)) for x, y in pairs))

    def _read(self, node: Index) -> _Rank:
        return _Rank(*(self._b.let(self._nodes[as_expr(2 * node + word)]) for word in (0, 1)))

    def _write(self, node: Index, rank: _Rank) -> None:
        for word, value in enumerate(rank):
            self._b.assign(self._nodes, 2 * node + word, value)


def _offer_the_rest(
    b: ImperativeBuilder,
    tree: _Tournament,
    element: Callable[[Index], Expr],
    descending: bool,
    first: Index,
    end: Index,
) -> None:
    """LLVM makes vector code of the loop that marks a block's candidates. NaN is always one.

    They are offered last to first, so that a row that keeps getting better replaces fewer.
    """
    with b.loop(ceil_div(greatest(end - first, 0), BLOCK)) as block:
        start = b.index(first + block * BLOCK, "start")
        bar = b.let(wide(element(tree.last_place())), "bar")
        marks = b.variable(tirx.const(0, "uint32"), "marks")

        def mark(count: Index) -> None:
            with b.loop(count) as i:
                value = wide(element(start + i))
                may_beat = negate(value <= bar if descending else value >= bar)
                bit = may_beat.astype("uint32") << as_expr(BLOCK - 1 - i).astype("uint32")
                b.assign(marks, 0, marks[0] | bit)

        with b.when(end - start >= BLOCK):
            mark(BLOCK)
        with b.otherwise():
            mark(least(end - start, BLOCK))
        with b.repeat(tirx.NE(marks[0], like(marks[0], 0))):
            below = b.let(marks[0] - like(marks[0], 1))
            skipped = tirx.popcount(below & ~marks[0]).astype("int64")
            place = b.let(start + (BLOCK - 1) - skipped, "place")
            b.assign(marks, 0, marks[0] & below)
            tree.offer(place)
