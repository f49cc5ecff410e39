"""The rule for any one nest: a thread for each few outputs, or a team for each long reduction."""

from tvm import ir

from tvmx.cuda.builder import ENOUGH_BLOCKS, Builder
from tvmx.cuda.evaluate import (
    LANES,
    Run,
    combine,
    identity,
    in_memory_order,
    is_contiguous,
    largest_load,
)
from tvmx.cuda.split import parts_for, split_reduction
from tvmx.cuda.spread import Spread, spread
from tvmx.cuda.teams import COALESCED, Member, teams_for
from tvmx.kernel.axes import origin
from tvmx.kernel.index import Env, Index, as_expr, estimate, is_static
from tvmx.kernel.nest import Nest
from tvmx.kernel.stages import dtype_of

# A member of a team takes at least so many items, or the team's total costs more than they do.
ITEMS_PER_MEMBER = 2
MIN_STEPS_PER_PART = 16
# A symbolic reduction with only a few results is planned as if it were this long.
LONG_REDUCTION = 2**18


def emit_nest(b: Builder, nest: Nest) -> str:
    """Launch what fills a nest's output, and say how."""
    if nest.reduction is None:
        return emit_by_thread(b, nest)
    outputs, length = estimate(nest.size(nest.axes)), nest.size(nest.reduction.axes)
    if not is_static(length) and is_static(nest.size(nest.axes)) and outputs < COALESCED:
        length = LONG_REDUCTION
    terms, along_memory = _terms(b, nest), reads_along_reduction(b, nest)
    is_wide = outputs >= ENOUGH_BLOCKS * b.threads
    if estimate(length) < COALESCED or (is_wide and not along_memory):
        return emit_by_thread(b, nest)
    items = estimate(length) // terms.lanes
    teams = teams_for(b, outputs, items // ITEMS_PER_MEMBER, along_memory)
    parts = parts_for(-(-outputs // teams.count), items // teams.size, MIN_STEPS_PER_PART)
    first, part_axis, last = split_reduction(b, nest, parts) if parts > 1 else (nest, None, None)
    results = spread(b, first, first.axes, None)
    with teams.launch(b, results.items * parts) as (job, member):
        part, item = b.unravel(job, [parts, results.items])
        env = origin(first, results.at(b, item) | ({part_axis: part} if last else {}))
        total = reduce_in_team(member, first, env, part, parts)
        with b.when(member.active), b.when(b.below(member.rank, 1)):
            Run(b, first, env).store_output(total)
    if last:
        emit_by_thread(b, last)
    return f"reduction by {teams}" + (f", in {parts} parts" if last else "")


def emit_by_thread(b: Builder, nest: Nest) -> str:
    outputs = spread(b, nest, nest.axes, nest.output)
    with b.each_thread(outputs.items) as item:
        compute_alone(outputs.run(b, origin(nest, {}), item))
    kind = "map" if nest.reduction is None else "reduction by one thread each"
    return kind + (", in vectors" if outputs.lanes > 1 else "")


def compute_alone(run: Run) -> None:
    """Compute and store a run of outputs in one thread, with all of their reduction."""
    b, nest, reduction = run.b, run.nest, run.nest.reduction
    if reduction is None:
        run.store_output()
        return
    totals = b.registers(run.count, dtype_of(reduction.term), "totals")
    b.fill(totals, 0, run.count, identity(reduction))
    loops = _terms(b, nest).loops
    with b.grid(list(loops.values())) as coords:
        env = {**run.env, **dict(zip(loops, coords, strict=True))}
        with Run(b, nest, env, run.axis, run.count).lanes(reduction.term) as (lane, point):
            term = point.value(reduction.term)
            b.assign(totals, lane, combine(b, reduction.combiner, totals[as_expr(lane)], term))
    run.store_output(totals)


def reduce_in_team(member: Member, nest: Nest, env: Env, part: Index = 0, parts: int = 1) -> ir.Var:
    """Return a register in which every member has the total of the terms at one output."""
    b, reduction, terms = member.b, nest.reduction, _terms(member.b, nest)
    assert reduction is not None
    total = b.registers(1, dtype_of(reduction.term), "total")
    b.assign(total, 0, identity(reduction))
    with (
        member.share(terms.items, part, parts) as item,
        terms.run(b, env, item).lanes(reduction.term) as (_, point),
    ):
        b.assign(total, 0, combine(b, reduction.combiner, total[0], point.value(reduction.term)))
    member.reduce(reduction.combiner, total)
    return total


def reads_along_reduction(b: Builder, nest: Nest) -> bool:
    """Whether the terms of one output are nearer in memory than those of neighbouring outputs."""
    assert nest.reduction is not None
    load = largest_load(nest, nest.reduction.term)
    return load is None or not any(is_contiguous(b, nest, load, axis) for axis in nest.axes[-1:])


def _terms(b: Builder, nest: Nest) -> Spread:
    assert nest.reduction is not None
    load = largest_load(nest, nest.reduction.term)
    return spread(b, nest, in_memory_order(b, nest, nest.reduction.axes, load), load, LANES)
