"""Nests with a reduction, other than those that a template takes."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from tvm import ir, sym, tirx

from tvmx.cpu import vectors
from tvmx.cpu.builder import Builder
from tvmx.cpu.evaluate import Point, gathers, lanes_for, output_lanes
from tvmx.cpu.loops import chunk_size, for_items
from tvmx.cpu.maps import emit_map
from tvmx.cpu.vectors import Lanes, fold_lanes, for_vectors
from tvmx.kernel.axes import Loops, is_ragged, merge_axes, origin
from tvmx.kernel.builder import Memory
from tvmx.kernel.index import (
    Env,
    Index,
    as_expr,
    ceil_div,
    estimate,
    is_static,
    product,
    quotient,
    row_major,
    substitute,
)
from tvmx.kernel.nest import Nest, Reduction, copy_nest
from tvmx.kernel.stages import ORDERINGS, conjuncts, dtype_of, is_call, subexpressions

# Independent running values, enough to cover the latency of an add.
CHAINS = 4
MAX_UNROLLED_TAPS = 11
GATHER_COST = 8

_Facts = dict[ir.Expr, ir.Expr]  # conditions whose values are known
_Accumulate = Callable[[Env, _Facts], None]


def emit_reduction(b: Builder, nest: Nest, env: Env, work: int) -> None:
    """Fill a nest's output along the axes that `env` leaves open."""
    reduction = nest.reduction
    assert reduction is not None
    free = [axis for axis in nest.axes if axis not in env]
    if free and not env:
        _move_small_operands(b, nest, reduction, free[-1])
    loops, taps = merge_axes(b, nest, free), merge_axes(b, nest, reduction.axes)
    env = origin(nest, env)

    def speed(axis: ir.Var, extent: Index, lanes: Lanes) -> float:
        size = estimate(extent)
        busy = size / max(estimate(ceil_div(size, lanes.count)), 1)
        return busy / (1 + GATHER_COST * gathers(b, nest, reduction.term, axis, lanes))

    widest = lanes_for(b, nest)
    along = max(reversed(taps), key=lambda axis: speed(axis, taps[axis], widest), default=None)
    if loops:
        *_, inner = loops
        lanes = output_lanes(b, nest, inner, loops[inner])
        if along is None or speed(inner, loops[inner], lanes) >= speed(along, taps[along], widest):
            _Across(b, nest, reduction, taps, inner, lanes).emit(env, loops, work)
            return
    with for_items(b, loops, {}, work) as (point, _):
        at = Point(b, nest, env | point)
        at.known[reduction.result] = _reduce_along(at, reduction, taps, along, widest)
        at.store_output()


def _reduce_along(
    at: Point, reduction: Reduction, taps: Loops, axis: ir.Var | None, lanes: Lanes
) -> ir.Expr:
    """Reduce one output, with the lanes along one of the reduction's own axes."""
    b, init = at.b, at.value(reduction.init)
    combine = functools.partial(vectors.combine, b, reduction.combiner)
    if axis is None:
        return b.let(combine(init, at.value(reduction.term)))
    extent, dtype = taps[axis], dtype_of(init)
    lanes = lanes.fitting(extent)
    chains = CHAINS if estimate(extent) >= 2 * CHAINS * lanes.count else 1
    running = b.registers(chains, lanes.of(dtype), "running")
    for chain in range(chains):
        b.assign(running, chain, lanes.spread(_identity(reduction.combiner, dtype)))

    others = {other: count for other, count in taps.items() if not other.same_as(axis)}
    with b.grid(list(others.values())) as coords:
        env = {**at.env, **dict(zip(others, coords, strict=True))}

        def step(start: Index, used: Lanes, chain: int = 0) -> None:
            term = Point(b, at.nest, env | {axis: start}, axis, used).value(reduction.term)
            before = running[as_expr(chain)]
            b.assign(running, chain, used.filled(combine(used.spread(term), before), before))

        done: Index = 0
        if chains > 1:
            rounds = b.index(quotient(extent, chains * lanes.count))
            with b.loop(rounds) as turn:
                for chain in range(chains):
                    step((turn * chains + chain) * lanes.count, lanes, chain)
            done = rounds * chains * lanes.count
        for_vectors(b, extent - done, lanes, lambda start, used: step(done + start, used))

    totals = [running[as_expr(chain)] for chain in range(chains)]
    while len(totals) > 1:
        totals = [combine(x, y) for x, y in zip(totals[::2], totals[1::2], strict=True)]
    return b.let(combine(init, fold_lanes(b, totals[0], reduction.combiner)))


def _identity(combiner: type, dtype: str) -> ir.Expr:
    if combiner in (tirx.Max, tirx.Min) and dtype.startswith("float"):
        return tirx.const(-np.inf if combiner is tirx.Max else np.inf, dtype)
    if combiner in (tirx.Max, tirx.Min) and dtype != "bool":
        return tirx.min_value(dtype) if combiner is tirx.Max else tirx.max_value(dtype)
    return tirx.const(int(combiner in (tirx.Mul, tirx.And, tirx.Min)), dtype)


class _Across:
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
        steps = {axis: chunk_size(b, others, extent, unit, work)}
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
                with b.loop(rounds) as turn:
                    starts = (at[axis] + turn * unit + i * lanes.count for i in range(CHAINS))
                    self._tile([at | {axis: start} for start in starts], lanes, None)
            if is_ragged(extent, unit):
                along_lanes([at], rounds * unit)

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
        b, reduction = self.b, self.reduction
        running = b.registers(len(tile), lanes.of(dtype_of(reduction.init)), "running")
        points = [Point(b, self.nest, env, self.axis, lanes) for env in tile]
        for i, point in enumerate(points):
            b.assign(running, i, lanes.spread(point.value(reduction.init)))

        def accumulate(tap: Env, facts: _Facts) -> None:
            for i, point in enumerate(points):
                term = replace(point, env={**point.env, **tap}, known=dict(facts))
                value = lanes.spread(term.value(reduction.term))
                b.assign(
                    running, i, vectors.combine(b, reduction.combiner, value, running[as_expr(i)])
                )

        if slide is None:
            self._cover_window(tile, lanes, accumulate)
        else:
            self._slide_window(tile[0], slide, accumulate)
        for i, point in enumerate(points):
            point.known[reduction.result] = b.let(running[as_expr(i)])
            point.store_output()

    def _cover_window(self, tile: Sequence[Env], lanes: Lanes, accumulate: _Accumulate) -> None:
        """Padding along the lanes takes masks, so a tile that is clear of it has its own loop."""

        def every_tap(facts: _Facts) -> None:
            with self.b.grid(list(self.taps.values())) as coords:
                accumulate(dict(zip(self.taps, coords, strict=True)), facts)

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


def _move_small_operands(b: Builder, nest: Nest, reduction: Reduction, axis: ir.Var) -> None:
    """Lay out a much-reused operand, such as a depthwise filter, with `axis` innermost."""
    for access in nest.loads(reduction.term):
        tensor = access.tensor
        dims = [d for d, c in enumerate(access.coords) if isinstance(c, ir.Var) and c.same_as(axis)]
        reused = CHAINS * estimate(product(tensor.shape)) <= estimate(nest.size())
        alone = tensor in b.read_once
        if len(dims) != 1 or not (reused and alone):
            continue
        if is_static(product(tensor.shape[dims[0] + 1 :]), 1):
            continue
        order = [d for d in range(len(tensor.shape)) if d != dims[0]] + dims
        moved = row_major([tensor.shape[d] for d in order])
        strides = [moved[order.index(d)] for d in range(len(order))]
        if tensor in b.constants:
            size = estimate(product(tensor.shape))
            buffer = b.repack(
                tensor, size, tensor.dtype, functools.partial(_pack_transposed, order)
            )
        else:
            copy = copy_nest(tensor, order)
            b.allocate(copy.output.tensor)
            emit_map(b, copy, {}, work=0)
            buffer = b.memories[copy.output.tensor].buffer
        b.memories[tensor] = Memory(buffer, strides)


def _pack_transposed(order: list[int], array: np.ndarray, into: np.ndarray) -> None:
    into[:] = array.transpose(order).ravel().view(into.dtype)
