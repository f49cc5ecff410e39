"""Nests with a reduction, other than those that a template takes."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from tvm import ir, tirx

from tvmx.cpu import vectors
from tvmx.cpu.builder import MIN_PARALLEL_WORK, Builder
from tvmx.cpu.evaluate import Point, gathers, lanes_for, output_lanes
from tvmx.cpu.loops import for_items
from tvmx.cpu.maps import emit_map
from tvmx.cpu.reduction_tiles import CHAINS, Across
from tvmx.cpu.vectors import Lanes, fold_lanes, for_vectors
from tvmx.kernel.axes import Loops, merge_axes, origin, point_at
from tvmx.kernel.builder import Memory
from tvmx.kernel.index import (
    Env,
    Index,
    as_expr,
    ceil_div,
    estimate,
    greatest,
    is_static,
    least,
    product,
    quotient,
    row_major,
)
from tvmx.kernel.nest import Nest, Reduction, copy_nest
from tvmx.kernel.stages import dtype_of

GATHER_COST = 8
MAX_DOT_COLUMNS, MIN_DOT_LENGTH = 4, 256
PARTS = 32  # of a long reduction with few outputs


def emit_reduction(b: Builder, nest: Nest, env: Env, work: int) -> None:
    """Fill a nest's output along the axes that `env` leaves open."""
    reduction = nest.reduction
    assert reduction is not None
    free = [axis for axis in nest.axes if axis not in env]
    depth, order = None, reduction.axes
    if free and not env:
        depth = dot_axis(b, nest)
        innermost = _unscattered_axis(b, nest, reduction) if depth is None else depth
        _move_small_operands(b, nest, reduction, innermost)
        order = sorted(order, key=innermost.same_as)
    loops, taps = merge_axes(b, nest, free), merge_axes(b, nest, order)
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
            Across(b, nest, reduction, taps, inner, lanes).emit(env, loops, work)
            return
    has_few_outputs = estimate(product(loops.values())) < 2 * b.cpu.cores
    if along is not None and has_few_outputs and work >= MIN_PARALLEL_WORK:
        _reduce_in_parts(Point(b, nest, env), reduction, loops, taps, along, widest)
        return
    # The few columns of a product share the loads of its left operand.
    columns: list[dict[ir.Var, Index]] = [{}]
    if depth is not None:
        columns = [{free[-1]: n} for n in range(estimate(nest.extents[free[-1]]))]
        loops = merge_axes(b, nest, free[:-1])
    with for_items(b, loops, {}, work) as (point, _):
        tile = [Point(b, nest, env | point | column) for column in columns]
        for at, total in zip(tile, _reduce_along(tile, taps, along, widest), strict=True):
            _finish(at, reduction, total)


def dot_axis(b: Builder, nest: Nest) -> ir.Var | None:
    """A long reduction's longest axis, if the output's rows would half fill a vector."""
    assert nest.reduction is not None
    columns, taps, lanes = nest.extents[nest.axes[-1]], nest.reduction.axes, lanes_for(b, nest)
    is_narrow = isinstance(columns, int) and columns <= min(MAX_DOT_COLUMNS, lanes.count // 2)
    if not is_narrow or estimate(nest.size(taps)) < MIN_DOT_LENGTH:
        return None
    longest = max(taps, key=lambda tap: estimate(nest.extents[tap]))
    return longest if estimate(nest.extents[longest]) >= 2 * lanes.count else None


def _unscattered_axis(b: Builder, nest: Nest, reduction: Reduction) -> ir.Var:
    """The output's last axis, or a tap if only that walks the largest operand in order."""
    last, lanes, loads = nest.axes[-1], lanes_for(b, nest), nest.loads(reduction.term)
    largest = max(loads, key=lambda load: estimate(product(load.tensor.shape)), default=None)
    strides = nest.offset(largest).strides if largest else {}
    step = estimate(strides.get(last, 0))
    if step <= 1 or lanes.can_shuffle(step):
        return last
    return next((tap for tap in reduction.axes if is_static(strides.get(tap, 0), 1)), last)


def _finish(at: Point, reduction: Reduction, total: ir.Expr) -> None:
    init = at.value(reduction.init)
    at.known[reduction.result] = at.b.let(vectors.combine(at.b, reduction.combiner, init, total))
    at.store_output()


def _reduce_in_parts(
    start: Point, reduction: Reduction, loops: Loops, taps: Loops, axis: ir.Var, lanes: Lanes
) -> None:
    """Threads share the longest tap, in fixed parts so that their number changes no result."""
    b, nest, dtype = start.b, start.nest, dtype_of(reduction.init)
    cut, outputs = max(taps, key=lambda tap: estimate(taps[tap])), product(loops.values())
    unit = CHAINS * lanes.count if cut.same_as(axis) else 1
    step = b.index(ceil_div(ceil_div(taps[cut], unit), PARTS) * unit, "step")
    partial = b.scratch(outputs * PARTS, dtype, "partial")
    with (
        b.share(outputs * PARTS, MIN_PARALLEL_WORK) as (first, count),
        b.loop(count, first) as item,
    ):
        output, part = b.unravel(item, [outputs, PARTS])
        at = Point(b, nest, {**start.env, **point_at(b, loops, output), cut: part * step})
        length = b.index(greatest(least(step, taps[cut] - part * step), 0), "length")
        b.assign(partial, item, *_reduce_along([at], taps | {cut: length}, axis, lanes))
    with b.loop(outputs) as output:
        totals = vectors.load(partial, output * PARTS, Lanes(PARTS))
        at = Point(b, nest, {**start.env, **point_at(b, loops, output)})
        _finish(at, reduction, fold_lanes(b, totals, reduction.combiner))


def _reduce_along(
    tile: Sequence[Point], taps: Loops, axis: ir.Var | None, lanes: Lanes
) -> list[ir.Expr]:
    """Combine terms from each point on, with the lanes along one of the reduction's own axes."""
    b, nest, reduction = tile[0].b, tile[0].nest, tile[0].nest.reduction
    assert reduction is not None
    if axis is None:
        return [at.value(reduction.term) for at in tile]
    extent, dtype = taps[axis], dtype_of(reduction.init)
    combine = functools.partial(vectors.combine, b, reduction.combiner)
    lanes = lanes.fitting(extent)
    chains = CHAINS if len(tile) <= 2 else CHAINS // 2
    if estimate(extent) < 2 * chains * lanes.count:
        chains = 1
    running = [b.registers(chains, lanes.of(dtype), "running") for _ in tile]
    for own, chain in itertools.product(running, range(chains)):
        b.assign(own, chain, lanes.spread(_identity(reduction.combiner, dtype)))

    others = {other: count for other, count in taps.items() if not other.same_as(axis)}
    with b.grid(list(others.values())) as coords:

        def step(start: Index, used: Lanes, chain: int = 0) -> None:
            moves = {**dict(zip(others, coords, strict=True)), axis: start}
            for at, own in zip(tile, running, strict=True):
                env = {**at.env, **{tap: at.env[tap] + i for tap, i in moves.items()}}
                term = used.spread(Point(b, nest, env, axis, used).value(reduction.term))
                before = own[as_expr(chain)]
                b.assign(own, chain, used.filled(combine(term, before), before))

        done: Index = 0
        if chains > 1:
            rounds = b.index(quotient(extent, chains * lanes.count))
            with b.loop(rounds) as turn:
                for chain in range(chains):
                    step((turn * chains + chain) * lanes.count, lanes, chain)
            done = rounds * chains * lanes.count
        for_vectors(b, extent - done, lanes, lambda start, used: step(done + start, used))

    def total(own: ir.Var) -> ir.Expr:
        totals = [own[as_expr(chain)] for chain in range(chains)]
        while len(totals) > 1:
            totals = [combine(x, y) for x, y in zip(totals[::2], totals[1::2], strict=True)]
        return fold_lanes(b, totals[0], reduction.combiner)

    return list(map(total, running))


def _identity(combiner: type, dtype: str) -> ir.Expr:
    if combiner in (tirx.Max, tirx.Min) and dtype.startswith("float"):
        return tirx.const(-np.inf if combiner is tirx.Max else np.inf, dtype)
    if combiner in (tirx.Max, tirx.Min) and dtype != "bool":
        return tirx.min_value(dtype) if combiner is tirx.Max else tirx.max_value(dtype)
    return tirx.const(int(combiner in (tirx.Mul, tirx.And, tirx.Min)), dtype)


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
