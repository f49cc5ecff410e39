"""Teams: the threads of a block that share one reduction or one row."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import ir, tirx

from tvmx.cuda.builder import Builder, power_of_two_above, power_of_two_below
from tvmx.cuda.evaluate import combine
from tvmx.kernel.index import Index, as_expr, ceil_div
from tvmx.kernel.stages import dtype_of

# So many adjacent threads read one whole stretch of memory.
COALESCED = 32
SECTOR = 8  # and so many adjacent elements are the least that is worth reading
_WHOLE_WARP = 0xFFFFFFFF


@dataclass(frozen=True)
class Teams:
    """`count` teams of `size` threads, both powers of two."""

    count: int
    size: int
    adjacent: bool = True  # whether a team's members are neighbours, or the teams are

    def __str__(self) -> str:
        return f"{self.size} threads each"

    @property
    def threads(self) -> int:
        return self.count * self.size

    def seat(self, b: Builder, active: ir.Expr | None = None) -> "Member":
        """The running thread's place."""
        if self.adjacent:
            team, rank = b.unravel(b.thread, [self.count, self.size])
        else:
            rank, team = b.unravel(b.thread, [self.size, self.count])
        return Member(b, self, team, rank, tirx.const(True, "bool") if active is None else active)

    @contextmanager
    def launch(self, b: Builder, jobs: Index) -> Iterator[tuple[Index, "Member"]]:
        """Launch a team for each job."""
        with b.launch(ceil_div(jobs, self.count), self.threads) as block:
            member = self.seat(b)
            job = b.index(block * self.count + member.team, "job")
            yield job, member.only_if(b.below(job, jobs))


def teams_for(b: Builder, jobs: int, items: int, adjacent: bool, lanes: int = 1) -> Teams:
    """Shape a full block for jobs of so many items, so that neighbours read adjacent memory.

    If the teams are the neighbours, each reads `lanes` elements at a time.
    """
    for_every_core = max(power_of_two_below(jobs // b.gpu.cores), SECTOR // lanes)
    room = b.threads // (
        1 if adjacent else min(power_of_two_above(jobs), for_every_core, COALESCED)
    )
    size = max(min(power_of_two_above(items), room), 1)
    return Teams(b.threads // size, size, adjacent)


@dataclass(frozen=True)
class Member:
    b: Builder
    teams: Teams
    team: Index
    rank: Index
    active: ir.Expr  # A team with no job touches no global memory, yet meets every barrier.

    def only_if(self, active: ir.Expr) -> "Member":
        return Member(self.b, self.teams, self.team, self.rank, active)

    @contextmanager
    def share(self, items: Index, part: Index = 0, parts: int = 1) -> Iterator[Index]:
        """Loop over this member's items. Several teams may each take one part of them."""
        b, size = self.b, self.teams.size
        with b.when(self.active), b.reading_loop(ceil_div(items, size * parts)) as step:
            item = b.index((step * parts + part) * size + self.rank, "item")
            with b.when(b.below(item, items)):
                yield item

    def reduce(self, combiner: type, running: ir.Var) -> None:
        """Combine the members' values of some registers, and leave the totals in them for all."""
        b, teams, lanes = self.b, self.teams, int(running.ty.shape[0])
        dtype, warp = dtype_of(running[0]), b.gpu.shuffle_width
        apart = 1 if teams.adjacent else teams.count
        # So many members share a warp.
        width = min(teams.size, max(warp // apart, 1)) if teams.threads % warp == 0 else 1

        def take(lane: Index, value: ir.Expr) -> None:
            b.assign(running, lane, combine(b, combiner, running[as_expr(lane)], value))

        for bit in reversed(range(width.bit_length() - 1)):
            with b.loop(lanes, name="lane", unroll=True) as lane:
                args = tirx.const(_WHOLE_WARP, "uint32"), running[as_expr(lane)], apart << bit
                other = tirx.call_intrin(dtype, "tirx.tvm_warp_shuffle_xor", *args, warp, warp)
                take(lane, b.hide(other))
        if (groups := teams.size // width) == 1:
            return
        partials = b.shared(teams.count * groups * lanes, dtype, "partials")
        group, place = b.unravel(self.rank, [groups, width])
        with b.when(b.below(place, 1)):
            b.copy(partials, (group * teams.count + self.team) * lanes, running, 0, lanes)
        b.barrier()
        b.copy(running, 0, partials, self.team * lanes, lanes)
        with b.loop(groups - 1, 1) as later, b.loop(lanes, name="lane", unroll=True) as lane:
            take(lane, partials[as_expr((later * teams.count + self.team) * lanes + lane)])
