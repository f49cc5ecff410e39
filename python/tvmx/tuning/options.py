"""Searches the options of a kernel's template, by changing those of its fastest form so far."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence

from tvmx.cpu.generate import generate
from tvmx.kernel.stages import NotStagedError
from tvmx.target import describe_cpu
from tvmx.tuning.candidate import Candidate
from tvmx.tuning.journal import Trial
from tvmx.tuning.workload import Workload

Decisions = Mapping[str, str]


class OptionSearch:
    def __init__(self, workload: Workload, seed: int) -> None:
        self._workload = workload
        self._random = random.Random(seed)
        self._proposed: list[Decisions] = []
        self._choices: dict[frozenset[tuple[str, str]], dict[str, list[str]]] = {}

    @staticmethod
    def owns(trial: Trial) -> bool:
        return trial.candidate.trace is None

    def propose(self, trials: Sequence[Trial]) -> Candidate | None:
        """Return a candidate that is not among `trials`, or None if none is left."""
        known = [*self._proposed, *(trial.candidate.decisions for trial in trials)]
        leader = min(trials, key=lambda trial: trial.seconds).candidate.decisions
        for changed in self._near(leader):
            if changed not in known and (decisions := self._in_effect(changed)) not in known:
                self._proposed += [changed, decisions]
                return Candidate(decisions)
        return None

    def _near(self, decisions: Decisions) -> Iterator[Decisions]:
        """Yield single changes, each choice's likeliest options first, and then pairs of them."""
        choices = self._choices_under(decisions)
        columns = ([(name, label) for label in labels[1:]] for name, labels in choices.items())
        changes = [change for row in itertools.zip_longest(*columns) for change in row if change]
        pairs = [pair for pair in itertools.combinations(changes, 2) if pair[0][0] != pair[1][0]]
        self._random.shuffle(pairs)
        # Where the option taken is a decision, the default is listed next.
        defaults = {
            (name, choices[name][1]) for name in decisions if len(choices.get(name, ())) > 1
        }
        for group in (*((change,) for change in changes), *pairs):
            changed = {**decisions, **dict(group)}
            yield dict(item for item in changed.items() if item not in defaults)

    def _in_effect(self, decisions: Decisions) -> Decisions:
        """One decision can take away the choice or the option that another is about."""
        choices = self._choices_under(decisions)
        return {n: label for n, label in decisions.items() if choices.get(n, [])[:1] == [label]}

    def _choices_under(self, decisions: Decisions) -> dict[str, list[str]]:
        workload, key = self._workload, frozenset(decisions.items())
        if key not in self._choices and workload.target.kind.name == "llvm":
            cpu = describe_cpu(workload.target)
            try:
                self._choices[key] = generate(
                    workload.func, cpu, workload.constants, decisions
                ).choices
            except NotStagedError:
                self._choices[key] = {}
        return self._choices.get(key, {})
