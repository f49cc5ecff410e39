"""Teams: the threads of a block that share one reduction or one row."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import ir, tirx

from tvmx.cuda.builder import Builder, power_of_two_above
from tvmx.cuda.evaluate import combine
from tvmx.kernel.index import Index, as_expr, ceil_div
from tvmx.kernel.stages import dtype_of

# So many adjacent threads read one whole stretch of memory.
COALESCED = 32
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


def teams_for(b: Builder, jobs: int, items: int, adjacent: bool) -> Teams:
    """Shape a full block for jobs of so many items, so that neighbours read adjacent memory."""
    room = b.threads if adjacent else b.threads // min(power_of_two_above(jobs), COALESCED)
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
        with b.when(self.active), b.loop(ceil_div(items, size * parts), name="step") as step:
            item = b.index((step * parts + part) * size + self.rank, "item")
            with b.when(b.below(item, items)):
                yield item

    def reduce(self, combiner: type, running: ir.Var) -> None:
        """Combine the members' values of a register, and leave the total in it for all of them."""
        b, teams, dtype = self.b, self.teams, dtype_of(running[0])
        can_shuffle = teams.adjacent and teams.threads % b.gpu.shuffle_width == 0
        width = min(teams.size, b.gpu.shuffle_width) if can_shuffle else 1
        for bit in reversed(range(width.bit_length() - 1)):
            mask, warp = tirx.const(_WHOLE_WARP, "uint32"), b.gpu.shuffle_width
            other = tirx.call_intrin(
                dtype, "tirx.tvm_warp_shuffle_xor", mask, running[0], 1 << bit, warp, warp
            )
            b.assign(running, 0, combine(b, combiner, running[0], b.hide(other)))
        if (groups := teams.size // width) == 1:
            return
        partials = b.shared(teams.count * groups, dtype, "partials")
        group, place = b.unravel(self.rank, [groups, width])
        with b.when(b.below(place, 1)):
            b.assign(partials, group * teams.count + self.team, running[0])
        b.barrier()
        b.assign(running, 0, partials[as_expr(self.team)])
        with b.loop(groups - 1, 1) as later:
            partial = partials[as_expr(later * teams.count + self.team)]
            b.assign(running, 0, combine(b, combiner, running[0], partial))
