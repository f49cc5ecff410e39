"""Reductions whose lanes are neighbouring outputs: pools, depthwise convolutions, column sums."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from tvm import ir, sym, tirx

from tvmx.cpu import vectors
from tvmx.cpu.builder import Builder
from tvmx.cpu.evaluate import Point
from tvmx.cpu.loops import ITEMS_PER_THREAD, chunk_size, for_items
from tvmx.cpu.tile import size_of
from tvmx.cpu.vectors import Lanes, for_vectors
from tvmx.kernel.axes import Loops, is_ragged, offset_of
from tvmx.kernel.index import (
    Env,
    Index,
    as_expr,
    ceil_div,
    estimate,
    least,
    product,
    quotient,
    substitute,
)
from tvmx.kernel.nest import Nest, Reduction
from tvmx.kernel.stages import ORDERINGS, conjuncts, dtype_of, is_call, subexpressions

# Independent running values, enough to cover the latency of an add.
CHAINS = 4
MAX_UNROLLED_TAPS = 11
# Rows that are far apart evict each other if there are many, or if they fall in one cache set.
FAR_BYTES, MANY_ROWS = 2048, 1024
STREAMS = 8  # how many of those are read at a time, from end to end

_Facts = dict[ir.Expr, ir.Expr]  # conditions whose values are known
_Accumulate = Callable[[Env, _Facts], None]


class Across:
    """Reduces a tile of outputs at once in registers, one output to a lane.

    A sliding window, such as a depthwise convolution or a pool, is tiled along the window, so that
    neighbours share their loads. Anything else is tiled along the lanes.
    """

    def __init__(
        self, b: Builder, nest: Nest, reduction: Reduction, taps: Loops, axis: ir.Var, lanes: Lanes
    ) -> None:
        self.b, self.nest, self.reduction = b, nest, reduction
        self.taps, self.axis, self.lanes = taps, axis, lanes

    def emit(self, env: dict[ir.Var, Index], loops: Loops, work: int) -> None:
        b, axis, lanes = self.b, self.axis, self.lanes
        extent = loops[axis]
        slide = self._sliding_axis(loops)
        outer = {a: n for a, n in loops.items() if slide is None or not a.same_as(slide)}
        others = product(n for a, n in outer.items() if not a.same_as(axis))
        unit = lanes.count * (CHAINS if slide is None else 1)
        far = self._far_tap() if slide is None else None
        # For a far tap, long rows matter more than an even split does.
        items = ITEMS_PER_THREAD if far is None else min(max(estimate(others), 1), ITEMS_PER_THREAD)
        steps = {axis: chunk_size(b, others, extent, unit, work, items)}
        with for_items(b, outer, steps, work) as (point, reach):
            at, count = env | point, reach[axis]

            def along_lanes(tile: list[dict[ir.Var, Index]], done: Index) -> None:
                def vector(start: Index, used: Lanes) -> None:
                    self._tile([p | {axis: at[axis] + done + start} for p in tile], used, slide)

                for_vectors(b, count - done, lanes, vector, is_ragged(extent, lanes.count))

            if slide is not None:
                for first, width in self._windows(loops[slide]):
                    along_lanes([at | {slide: first + i} for i in range(width)], 0)
                return
            rounds = b.index(quotient(count, unit))
            if estimate(extent) < unit:
                rounds = 0
            else:
                self._whole_tiles(at, rounds, far)
            if is_ragged(extent, unit):
                along_lanes([at], rounds * unit)

    def _whole_tiles(self, at: Env, count: Index, far: ir.Var | None) -> None:
        b, axis, lanes = self.b, self.axis, self.lanes

        def places(turn: Index) -> list[Index]:
            return [(turn * CHAINS + i) * lanes.count for i in range(CHAINS)]

        if far is None:
            with b.loop(count) as turn:
                self._tile([{**at, axis: at[axis] + place} for place in places(turn)], lanes, None)
            return
        kept = b.scratch(count * CHAINS * lanes.count, dtype_of(self.reduction.init), "kept")
        with b.loop(ceil_div(self.taps[far], STREAMS)) as group, b.loop(count) as turn:
            first = b.index(group * STREAMS)
            taps = self.taps | {far: b.index(least(STREAMS, self.taps[far] - first))}
            tile = [{**at, axis: at[axis] + place, far: first} for place in places(turn)]
            running = self._start(tile, lanes)
            with b.when(first > 0):
                for i, place in enumerate(places(turn)):
                    b.assign(running, i, vectors.load(kept, place, lanes))
            self._cover_window(tile, lanes, taps, self._accumulator(tile, lanes, running))
            with b.when(first + STREAMS < self.taps[far]):
                for i, place in enumerate(places(turn)):
                    vectors.store(b, kept, place, running[as_expr(i)], lanes)
            with b.otherwise():
                self._store(tile, lanes, running)

    def _far_tap(self) -> ir.Var | None:
        """The outermost tap, if the rows that it meets would evict each other."""
        tap, count = next(iter(self.taps.items()), (None, 0))
        if not isinstance(count, int) or count <= 2 * STREAMS or self.lanes.count == 1:
            return None
        for load in self.nest.loads(self.reduction.term):
            size = size_of(load.tensor.dtype)
            stride = offset_of(self.b, self.nest, load).strides.get(tap, 0)
            is_large = estimate(product(load.tensor.shape)) * size > self.b.cpu.l2_bytes
            step = estimate(stride) * size
            if is_large and step >= FAR_BYTES and (step % FAR_BYTES == 0 or count > MANY_ROWS):
                return tap
        return None

    def _sliding_axis(self, loops: Loops) -> ir.Var | None:
        """The output axis that shares a coordinate with the innermost tap."""
        if len(loops) < 2 or not self.taps:
            return None
        (*_, slide, _), (*_, (tap, count)) = loops, self.taps.items()
        if not (isinstance(count, int) and count <= MAX_UNROLLED_TAPS):
            return None
        coords = (c for load in self.nest.loads(self.reduction.term) for c in load.coords)
        reached = map(self.nest.reached, coords)
        return slide if any(slide in names and tap in names for names in reached) else None

    def _windows(self, extent: Index) -> Iterator[tuple[Index, int]]:
        """Tile the sliding axis. The first and last tiles stand apart: they meet the padding."""
        widest = self.b.cpu.isa.registers // 4
        if isinstance(extent, int):
            width = estimate(ceil_div(extent, ceil_div(extent, widest)))
            tiles = estimate(ceil_div(extent, width))
            if tiles:
                yield 0, width
            if tiles > 2:
                with self.b.loop(tiles - 2, first=1) as tile:
                    yield tile * width, width
            if tiles > 1:
                yield (tiles - 1) * width, extent - (tiles - 1) * width
            return
        tiles = self.b.index(quotient(extent, CHAINS))
        with self.b.loop(tiles) as tile:
            yield tile * CHAINS, CHAINS
        with self.b.loop(extent - tiles * CHAINS, first=tiles * CHAINS) as position:
            yield position, 1

    def _tile(self, tile: Sequence[Env], lanes: Lanes, slide: ir.Var | None) -> None:
        running = self._start(tile, lanes)
        accumulate = self._accumulator(tile, lanes, running)
        if slide is None:
            self._cover_window(tile, lanes, self.taps, accumulate)
        else:
            self._slide_window(tile[0], slide, accumulate)
        self._store(tile, lanes, running)

    def _start(self, tile: Sequence[Env], lanes: Lanes) -> ir.Var:
        b, init = self.b, self.reduction.init
        running = b.registers(len(tile), lanes.of(dtype_of(init)), "running")
        for i, env in enumerate(tile):
            b.assign(
                running, i, lanes.spread(Point(b, self.nest, env, self.axis, lanes).value(init))
            )
        return running

    def _accumulator(self, tile: Sequence[Env], lanes: Lanes, running: ir.Var) -> _Accumulate:
        b, reduction = self.b, self.reduction

        def accumulate(tap: Env, facts: _Facts) -> None:
            for i, env in enumerate(tile):
                point = Point(b, self.nest, {**env, **tap}, self.axis, lanes, dict(facts))
                value = lanes.spread(point.value(reduction.term))
                total = vectors.combine(b, reduction.combiner, value, running[as_expr(i)])
                b.assign(running, i, total)

        return accumulate

    def _store(self, tile: Sequence[Env], lanes: Lanes, running: ir.Var) -> None:
        for i, env in enumerate(tile):
            known = {self.reduction.result: self.b.let(running[as_expr(i)])}
            Point(self.b, self.nest, env, self.axis, lanes, known).store_output()

    def _cover_window(
        self, tile: Sequence[Env], lanes: Lanes, taps: Loops, accumulate: _Accumulate
    ) -> None:
        """Padding along the lanes takes masks, so a tile that is clear of it has its own loop."""

        def every_tap(facts: _Facts) -> None:
            with self.b.grid(list(taps.values())) as coords:
                accumulate(
                    {tap: tile[0][tap] + i for tap, i in zip(taps, coords, strict=True)}, facts
                )

        guards = [g for g in self._guards_without([]) if self.axis in self.nest.reached(g)]
        moving = [
            self.axis,
            *(tap for tap in self.taps if any(tap in self.nest.reached(g) for g in guards)),
        ]
        if not (guards and lanes.count > 1 and all(_is_linear_bound(g, moving) for g in guards)):
            every_tap({})
            return
        # A linear bound that holds at the corners of a box holds all over it.
        reach = [(tile[0][self.axis], tile[-1][self.axis] + lanes.count - 1)]
        reach += [(0, self.taps[tap] - 1) for tap in moving[1:]]
        corners = [
            {**tile[0], **dict(zip(moving, at, strict=True))} for at in itertools.product(*reach)
        ]
        with self.b.when(tirx.all(*(substitute(g, at) for g in guards for at in corners))):
            every_tap(dict.fromkeys(guards, _TRUE))
        with self.b.otherwise():
            every_tap({})

    def _slide_window(self, first: Env, slide: ir.Var, accumulate: _Accumulate) -> None:
        b, rolled = self.b, dict(self.taps)
        unrolled, count = rolled.popitem()
        with b.grid(list(rolled.values())) as coords:
            tap = dict(zip(rolled, coords, strict=True))
            # A whole row of the window is in the padding or not: ask once.
            guards = self._guards_without([self.axis, slide, unrolled])
            asker = Point(b, self.nest, {**first, **tap})
            with b.when(tirx.all(*map(asker.value, guards)) if guards else True):
                for step in range(estimate(count)):
                    accumulate(tap | {unrolled: step}, dict.fromkeys(guards, _TRUE))
            if guards:
                with b.otherwise(), b.loop(count) as step:
                    accumulate(tap | {unrolled: step}, {guards[0]: _FALSE})

    def _guards_without(self, axes: Sequence[ir.Var]) -> list[ir.Expr]:
        """The conditions of the term's first guard that depend on other axes alone."""
        nest = self.nest
        names = (nest.values.get(var) for var in nest.reached(self.reduction.term))
        roots = [self.reduction.term, *(d for d in names if isinstance(d, ir.Expr))]
        nodes = (node for root in roots for node in subexpressions(root))
        guard = next((node for node in nodes if is_call(node, "prim.if_then_else")), None)
        excluded = {*axes, *nest.values}
        terms = conjuncts(guard.args[0]) if guard is not None else ()
        return [term for term in terms if excluded.isdisjoint(nest.reached(term))]


def _is_linear_bound(condition: ir.Expr, axes: Sequence[ir.Var]) -> bool:
    is_bound = isinstance(condition, ORDERINGS)
    return is_bound and bool(sym.detect_linear_equation(condition.a - condition.b, axes))


_TRUE, _FALSE = tirx.IntImm("bool", True), tirx.IntImm("bool", False)
