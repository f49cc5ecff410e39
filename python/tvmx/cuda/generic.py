"""The rule for any one nest: a thread for each few outputs, or a team for each long reduction."""

from contextlib import ExitStack
from dataclasses import replace

from tvm import ir

from tvmx.cuda.builder import Builder
from tvmx.cuda.evaluate import (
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
from tvmx.kernel.index import Index, as_expr, estimate, is_static
from tvmx.kernel.nest import Nest
from tvmx.kernel.stages import dtype_of

# A member of a team takes at least so many items, or the team's total costs more than they do.
ITEMS_PER_MEMBER = 2
MIN_STEPS_PER_PART = 16
# A reduction of at most so many terms is written out, so that all its reads start at once.
MAX_WINDOW = 64
# With so many blocks on each core, memory is busy even if each thread reads on its own.
SATURATING_BLOCKS = 4
# A symbolic reduction with only a few results is planned as if it were this long.
LONG_REDUCTION = 2**18


def emit_nest(b: Builder, nest: Nest) -> str:
    """Launch what fills a nest's output, and say how."""
    if nest.reduction is None:
        return emit_by_thread(b, nest)
    outputs, length = estimate(nest.size(nest.axes)), nest.size(nest.reduction.axes)
    if not is_static(length) and is_static(nest.size(nest.axes)) and outputs < COALESCED:
        length = LONG_REDUCTION
    along_memory = reads_along_reduction(b, nest)
    # Where neighbouring outputs read adjacent terms, a job is a vector of outputs.
    along = None if along_memory else largest_load(nest, nest.reduction.term)
    lanes = spread(b, nest, nest.axes, along).lanes
    jobs, items = outputs // lanes, estimate(length) // _terms(b, nest, lanes).lanes
    enough = b.gpu.cores * b.threads * (1 if items <= MAX_WINDOW else SATURATING_BLOCKS * lanes)
    if estimate(length) < COALESCED or (outputs >= enough and not along_memory):
        return emit_by_thread(b, nest)
    teams = teams_for(b, jobs, items // ITEMS_PER_MEMBER, along_memory, lanes)
    parts = parts_for(b.gpu.cores, -(-jobs // teams.count), items // teams.size, MIN_STEPS_PER_PART)
    first, part_axis, last = split_reduction(b, nest, parts) if parts > 1 else (nest, None, None)
    results = spread(b, first, first.axes, along)
    with teams.launch(b, results.items * parts) as (job, member):
        part, item = b.unravel(job, [parts, results.items])
        run = results.run(b, origin(first, {part_axis: part} if last else {}), item)
        totals = reduce_in_team(member, run, part, parts)
        with b.when(member.active), b.when(b.below(member.rank, 1)):
            run.store_output(totals)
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
    totals, loops = _start_totals(run), _terms(b, nest).loops
    is_window = is_static(size := nest.size(reduction.axes)) and estimate(size) <= MAX_WINDOW
    with ExitStack() as stack:
        env = dict(run.env)
        for axis, extent in loops.items():
            is_inner = axis is next(reversed(loops)) and not is_window
            loop = b.reading_loop(extent) if is_inner else b.loop(extent, unroll=is_window)
            env[axis] = stack.enter_context(loop)
        _add_terms(replace(run, env=env), totals)
    run.store_output(totals)


def reduce_in_team(member: Member, run: Run, part: Index = 0, parts: int = 1) -> ir.Var:
    """Return registers in which every member has the totals of the terms at a run of outputs."""
    b, reduction = run.b, run.nest.reduction
    assert reduction is not None
    totals, terms = _start_totals(run), _terms(b, run.nest, run.count)
    with member.share(terms.items, part, parts) as item:
        along_terms = terms.run(b, run.env, item)
        _add_terms(along_terms if run.count == 1 else replace(run, env=along_terms.env), totals)
    member.reduce(reduction.combiner, totals)
    return totals


def _start_totals(run: Run) -> ir.Var:
    assert run.nest.reduction is not None
    totals = run.b.registers(run.count, dtype_of(run.nest.reduction.term), "totals")
    run.b.fill(totals, 0, run.count, identity(run.nest.reduction))
    return totals


def _add_terms(run: Run, totals: ir.Var) -> None:
    """Each of a run's terms goes to its own total, unless there is only one."""
    b, reduction = run.b, run.nest.reduction
    assert reduction is not None
    with run.lanes(reduction.term) as (lane, point):
        own = as_expr(lane if int(totals.ty.shape[0]) > 1 else 0)
        term = point.value(reduction.term)
        b.assign(totals, own, combine(b, reduction.combiner, totals[own], term))


def reads_along_reduction(b: Builder, nest: Nest) -> bool:
    """Whether the terms of one output are nearer in memory than those of neighbouring outputs."""
    assert nest.reduction is not None
    load = largest_load(nest, nest.reduction.term)
    return load is None or not any(is_contiguous(b, nest, load, axis) for axis in nest.axes[-1:])


def _terms(b: Builder, nest: Nest, outputs: int = 1) -> Spread:
    """They come in vectors only if a thread works on one output at a time."""
    assert nest.reduction is not None
    load = largest_load(nest, nest.reduction.term)
    return spread(
        b, nest, in_memory_order(b, nest, nest.reduction.axes, load), load if outputs == 1 else None
    )
