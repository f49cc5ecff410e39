"""The kernels of a module, and how the trials are shared among them and their searches."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import tvm_ffi
from tvm import IRModule, ir, relax, s_tir, tirx
from tvm.target import Target

from tvmx.cpu.weights import constant_params
from tvmx.kernel.report import SCHEDULED
from tvmx.records.candidate import Candidate
from tvmx.records.journal import History, Journal, Trial
from tvmx.records.workload import Workload
from tvmx.tuning.artifact import Artifact
from tvmx.tuning.inputs import Inputs
from tvmx.tuning.options import OptionSearch
from tvmx.tuning.traces import TraceSearch

_LEAST_PROSPECT = 0.15  # of a search that is far behind, against 1 for the one that leads

Search = OptionSearch | TraceSearch


@dataclass(eq=False)
class Task:
    name: str
    calls: int
    history: History
    inputs: Inputs
    options: OptionSearch
    traces: TraceSearch
    # Compiled only once the kernel gets a trial in this run.
    default: Artifact | None = None
    champion: Artifact | None = None
    stopped: str | None = None  # why it gets no more trials
    pending: Counter[Search] = field(default_factory=Counter)  # proposed, but not yet measured
    exhausted: set[Search] = field(default_factory=set)

    @property
    def workload(self) -> Workload:
        return self.history.workload

    @property
    def trials(self) -> list[Trial]:
        return [trial for trial in self.history.trials if trial.candidate != Candidate()]

    @property
    def seconds(self) -> float:
        return math.inf if self.history.best is None else self.history.best.seconds

    @property
    def priority(self) -> float:
        """Taking the highest shares out trials by the kernels' times, and by their prospects."""
        prospect = max(map(self._prospect_of, self._open_searches()), default=0)
        return self.calls * self.seconds * prospect / (1 + len(self.trials) + self.pending.total())

    def propose(self) -> Candidate | None:
        """Return None if the search that was asked has nothing left, for now or for good."""
        search = max(self._open_searches(), key=self._claim_of)
        if candidate := search.propose(self._trials_of(search)):
            self.pending[search] += 1
            return candidate
        self.exhausted.add(search)
        if not (self._open_searches() or self.pending):
            self.stopped = "no candidates are left" if self.trials else "nothing to tune"
        return None

    @property
    def is_open(self) -> bool:
        return not self.stopped and bool(self._open_searches())

    def end_round(self) -> None:
        """What was measured may give a search new ideas."""
        self.exhausted -= self.pending.keys()
        self.pending.clear()

    def _open_searches(self) -> list[Search]:
        searches: list[Search] = [self.options, self.traces]
        return [search for search in searches if search not in self.exhausted]

    def _trials_of(self, search: Search) -> list[Trial]:
        return list(filter(search.owns, self.history.trials))

    def _prospect_of(self, search: Search) -> float:
        # A trace seldom beats a template, so there the search for one starts from behind.
        untried = math.inf if self.options.has_template else self.seconds
        fastest = min((trial.seconds for trial in self._trials_of(search)), default=untried)
        return max(min(self.seconds / fastest, 1) ** 2, _LEAST_PROSPECT)

    def _claim_of(self, search: Search) -> float:
        return self._prospect_of(search) / (1 + len(self._trials_of(search)) + self.pending[search])


def find_tasks(
    mod: IRModule, target: Target, journal: Journal, seed: int
) -> tuple[list[Task], dict[str, str]]:
    """Return a task for each distinct kernel, and by name why the others cannot be tuned."""
    calls: Counter[ir.GlobalVar] = Counter()
    for func in mod.functions.values():
        if isinstance(func, relax.Function):
            tvm_ffi.structural_walk(func, (ir.GlobalVar, lambda var: calls.update([var])))
    constants, tasks, left = constant_params(mod), dict[str, Task](), {}
    for var, func in sorted(mod.functions_items(), key=lambda item: item[0].name_hint):
        if not isinstance(func, tirx.PrimFunc):
            continue
        if obstacle := _obstacle(func):
            left[str(var.name_hint)] = obstacle
            continue
        history = journal.history_of(Workload.of(func, constants.get(var, ()), target))
        workload = history.workload
        if workload.key not in tasks:
            # A resumed search must not draw the same candidates again.
            own_seed = hash((seed, int(workload.key, 16), len(history.trials)))
            searches = OptionSearch(workload), TraceSearch(workload, own_seed)
            tasks[workload.key] = Task(str(var.name_hint), 0, history, Inputs.of(func), *searches)
        tasks[workload.key].calls += max(calls[var], 1)
    return list(tasks.values()), left


def constant_bytes(tasks: Sequence[Task]) -> int:
    return sum(
        task.calls * math.prod(param.shape) * tvm_ffi.dtype(param.dtype).itemsize
        for task in tasks
        for param in (task.inputs.params[position] for position in task.workload.constants)
    )


def _obstacle(func: tirx.PrimFunc) -> str | None:
    if func.attrs.get(SCHEDULED):
        return "already scheduled"
    if not isinstance(func.body, s_tir.SBlockRealize):
        return "nothing to tune"
    types = [param.ty for param in func.params]
    buffers = [ty for ty in types if isinstance(ty, tirx.BufferType)]
    if not all(isinstance(size, tirx.IntImm) for ty in buffers for size in ty.shape):
        return "symbolic shapes"
    return "scalar parameters" if len(buffers) < len(types) else None
