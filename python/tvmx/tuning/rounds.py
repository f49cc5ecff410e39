"""The search loop. Each round compiles a few candidates at once, then measures them undisturbed."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tvm

from tvmx.records.candidate import Candidate
from tvmx.records.journal import Journal, Trial
from tvmx.tuning import measure
from tvmx.tuning.artifact import Artifact, build_artifact
from tvmx.tuning.processes import Failure, Job, Pool
from tvmx.tuning.remote import Tracker
from tvmx.tuning.task import Task, constant_bytes

_log = logging.getLogger(__name__)

# With more weights than this, a model finds none of them in a cache when their turn comes.
_CACHED_BYTES = 16 << 20
_CALLS_PER_TRIAL = 200  # more than a trial with a rematch makes


@dataclass
class Rounds:
    tasks: Sequence[Task]
    journal: Journal
    builders: Pool
    runners: Pool
    width: int  # how many candidates are compiled at once
    scratch: Path
    tracker: Tracker | None
    threads: int | None
    timeout: float
    on_step: Callable[[str], None]
    _folders: Iterator[int] = field(default_factory=itertools.count)

    def run(self, max_trials: float) -> None:
        """Go on until the tasks have `max_trials` on record in all, or none has candidates."""
        self._prepare([task for task in self.tasks if task.history.best is None])
        while (room := max_trials - sum(len(task.trials) for task in self.tasks)) > 0:
            batch = self._propose(int(min(room, 2 * max(self.width, self._machines()))))
            if not batch:
                return
            self._prepare([t for t in dict.fromkeys(t for t, _ in batch) if t.champion is None])
            self._try([(task, candidate) for task, candidate in batch if task.champion])
            for task in self.tasks:
                task.end_round()

    def _propose(self, count: int) -> list[tuple[Task, Candidate]]:
        batch: list[tuple[Task, Candidate]] = []
        while len(batch) < count and (open_tasks := [t for t in self.tasks if t.is_open]):
            task = max(open_tasks, key=lambda task: task.priority)
            if candidate := task.propose():
                batch.append((task, candidate))
        return batch

    def _prepare(self, tasks: Sequence[Task]) -> None:
        """Compile each default kernel and find inputs that suit it, then compile its best form."""
        unsuited = self._time_defaults(tasks)
        for task in unsuited:
            task.inputs, task.stopped = dataclasses.replace(task.inputs, tame=True), None
        self._time_defaults(unsuited)
        winners = []
        for task in tasks:
            if task.default is None or task.history.best is None:
                _log.warning("not tuning %s: %s", task.name, task.stopped)
            elif task.history.best.candidate == Candidate():
                task.champion = task.default
            else:
                winners.append((task, task.history.best.candidate))
        for (task, _), built in self._build(winners):
            if isinstance(built, Failure):
                task.stopped = f"its best record does not compile: {built.reason}"
            else:
                task.champion = built

    def _time_defaults(self, tasks: Sequence[Task]) -> list[Task]:
        """Return the tasks whose inputs did not suit them."""
        jobs, unsuited = [], []
        for (task, _), built in self._build([(task, Candidate()) for task in tasks]):
            if isinstance(built, Failure):
                task.stopped = f"its default does not compile: {built.reason}"
            else:
                jobs.append(((task, built), self._job(task, measure.time_default, built)))
        for (task, built), found in self.runners.run(jobs, self._machines() if jobs else 0):
            self.on_step(f"timed {task.name}")
            if isinstance(found, Failure):
                task.stopped = f"its default failed on made-up inputs: {found.reason}"
            elif found.is_finite or task.inputs.tame:
                task.default = built
                if task.history.best is None:
                    trial = Trial(Candidate(), found.seconds, kept=True)
                    self.journal.add(task.name, task.workload, trial)
                continue
            unsuited.append(task)
        return unsuited

    def _try(self, batch: Sequence[tuple[Task, Candidate]]) -> None:
        ready = []
        for (task, candidate), built in self._build(batch):
            if isinstance(built, Failure):
                self._record(task, Trial(candidate, error=f"compiling: {built.reason}"))
            else:
                ready.append((task, candidate, built))
        # Lazily, so that each candidate meets the champion of its moment.
        jobs = (
            (
                (task, candidate, built, task.seconds),
                self._job(task, measure.challenge, task.default, task.champion, built),
            )
            for task, candidate, built in ready
        )
        used = [task.champion for task, _, _ in ready] + [built for _, _, built in ready]
        for (task, candidate, built, to_beat), match in self.runners.run(jobs, self._machines()):
            if isinstance(match, Failure):
                self._record(task, Trial(candidate, error=f"running: {match.reason}"))
                continue
            seconds = to_beat * match.ratio
            if won := match.won and seconds < task.seconds:
                task.champion = built
            self._record(task, Trial(candidate, seconds, kept=won))
        needed = [artifact for task in self.tasks for artifact in (task.default, task.champion)]
        for artifact in used:
            if artifact and artifact not in needed:
                artifact.delete()
                needed.append(artifact)

    def _record(self, task: Task, trial: Trial) -> None:
        self.journal.add(task.name, task.workload, trial)
        self.on_step(task.name)

    def _build(
        self, entries: Sequence[tuple[Task, Candidate]]
    ) -> Iterator[tuple[tuple[Task, Candidate], Artifact | Failure]]:
        def job(task: Task, candidate: Candidate) -> Job:
            mod, target = task.workload.mod, str(task.workload.target)
            folder, is_remote = self.scratch / str(next(self._folders)), self.tracker is not None
            arguments = mod, target, candidate, task.inputs, folder, is_remote
            return Job(functools.partial(build_artifact, *arguments), self.timeout)

        return self.builders.run(((entry, job(*entry)) for entry in entries), self.width)

    def _job(self, task: Task, work: Callable[..., object], *artifacts: Artifact | None) -> Job:
        timeout = self.timeout + _CALLS_PER_TRIAL * (task.seconds if task.history.best else 0)
        device = int(task.workload.target.get_target_device_type())
        is_cold = device == tvm.cpu().dlpack_device_type() and self._weights > _CACHED_BYTES
        cold = task.workload.constants if is_cold else ()
        bench = measure.Bench(task.inputs, device, self.threads, cold, self.tracker, timeout)
        # On a tracker, the job may first wait for another's server.
        return Job(functools.partial(work, bench, *artifacts), timeout * (2 if self.tracker else 1))

    def _machines(self) -> int:
        return self.tracker.count_servers() if self.tracker else 1

    @functools.cached_property
    def _weights(self) -> int:
        return constant_bytes(self.tasks)
