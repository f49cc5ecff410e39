"""Searches the options of a kernel's template, by changing those of its fastest form so far."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence

from tvmx.cpu.generate import Generated, generate
from tvmx.kernel.report import read_report
from tvmx.kernel.stages import NotStagedError
from tvmx.records.candidate import Candidate
from tvmx.records.journal import Trial
from tvmx.records.workload import Workload
from tvmx.target import describe_cpu

Decision = tuple[str, str]  # a choice's name and an option's label
Decisions = frozenset[Decision]

_MOST_SLOWDOWN = 1.15  # a change that cost more than this before is not tried again


class OptionSearch:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._proposed: set[Decisions] = set()
        self._generated: dict[Decisions, Generated] = {}

    @staticmethod
    def owns(trial: Trial) -> bool:
        return trial.candidate.trace is None

    @property
    def has_template(self) -> bool:
        return read_report("", self._generate(frozenset()).func).origin == "template"

    def propose(self, trials: Sequence[Trial]) -> Candidate | None:
        """Return a promising candidate that is not among `trials`, or None if there is none."""
        times = {frozenset(trial.candidate.decisions.items()): trial.seconds for trial in trials}
        known = self._proposed | times.keys()
        for changed in self._near(min(times, key=times.__getitem__), _effects(times)):
            if changed in known:
                continue
            try:
                decisions = self._in_effect(changed)
            except Exception:  # noqa: BLE001 - a worker meets it again, and records a failed trial
                decisions = changed
            self._proposed |= {changed, decisions}
            if decisions not in known:
                return Candidate(dict(sorted(decisions)))
        return None

    def _near(self, leader: Decisions, effects: Mapping[Decision, float]) -> list[Decisions]:
        """List single changes and then pairs of them, the most promising first."""
        choices, current = self._generate(leader).choices, dict(leader)
        # A choice lists its likeliest options first, and its default next if that was overruled.
        defaults = {(name, label) for name in current for label in choices.get(name, ())[1:2]}
        columns = ([(name, label) for label in labels[1:]] for name, labels in choices.items())
        changes = [change for row in itertools.zip_longest(*columns) for change in row if change]

        def slowdown(change: Decision) -> float:
            now = effects.get((change[0], current.get(change[0], "")), 1)
            return (1 if change in defaults else effects.get(change, now)) / now

        groups = [
            group
            for size in (1, 2)
            for group in sorted(
                itertools.combinations(changes, size), key=lambda g: math.prod(map(slowdown, g))
            )
            if len(dict(group)) == size and math.prod(map(slowdown, group)) <= _MOST_SLOWDOWN
        ]
        return [frozenset({**current, **dict(group)}.items()) - defaults for group in groups]

    def _in_effect(self, decisions: Decisions) -> Decisions:
        """One decision can take away the choice or the option that another is about."""
        return decisions & {
            (n, labels[0]) for n, labels in self._generate(decisions).choices.items()
        }

    def _generate(self, decisions: Decisions) -> Generated:
        workload = self._workload
        if decisions not in self._generated:
            self._generated[decisions] = Generated(workload.func, {})
            if workload.target.kind.name == "llvm":
                with contextlib.suppress(NotStagedError):
                    self._generated[decisions] = generate(
                        workload.func,
                        describe_cpu(workload.target),
                        workload.constants,
                        dict(decisions),
                    )
        return self._generated[decisions]


def _effects(times: Mapping[Decisions, float]) -> dict[Decision, float]:
    """For each decision, the least factor by which adding it to others has changed the time."""
    effects: dict[Decision, float] = {}
    for decisions, seconds in times.items():
        for decision in decisions:
            if (without := times.get(decisions - {decision}, math.inf)) < math.inf:
                effects[decision] = min(seconds / without, effects.get(decision, math.inf))
    return effects
