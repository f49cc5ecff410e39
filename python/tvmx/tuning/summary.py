"""What tuning did for each kernel."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tvmx.records.candidate import Candidate
from tvmx.tuning.task import Task


@dataclass(frozen=True)
class KernelSummary:
    name: str
    outcome: str
    calls: int = 0
    trials: int = 0
    before: float = math.nan  # the seconds of one call
    after: float = math.nan


def summarize(tasks: Sequence[Task], left: Mapping[str, str]) -> list[KernelSummary]:
    """List the kernels that took the most time first. `left` says why others were not tuned."""
    timed = sorted((t for t in tasks if t.history.best), key=lambda t: -t.calls * _before(t))
    left = {**left, **{t.name: t.stopped or "out of time" for t in tasks if not t.history.best}}
    return [
        *(
            KernelSummary(t.name, _outcome(t), t.calls, len(t.trials), _before(t), t.seconds)
            for t in timed
        ),
        *(KernelSummary(name, f"default: {reason}") for name, reason in sorted(left.items())),
    ]


def format_table(kernels: Sequence[KernelSummary]) -> str:
    def times(before: float, after: float) -> list[str]:
        return [f"{before * 1e6:.1f}", f"{after * 1e6:.1f}", f"{before / after:.2f}x"]

    timed = [kernel for kernel in kernels if kernel.calls]
    rows = [["kernel", "calls", "trials", "before us", "after us", "speedup", "outcome"]]
    for k in kernels:
        figures = [str(k.calls), str(k.trials), *times(k.before, k.after)] if k.calls else ["-"] * 5
        rows.append([k.name, *figures, k.outcome])
    if len(timed) > 1:
        counts = sum(k.calls for k in timed), sum(k.trials for k in timed)
        total = times(sum(k.calls * k.before for k in timed), sum(k.calls * k.after for k in timed))
        rows.append(["all calls", *map(str, counts), *total, ""])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            [row[0].ljust(widths[0]), *map(str.rjust, row[1:-1], widths[1:]), row[-1]]
        ).rstrip()
        for row in rows
    )


def _before(task: Task) -> float:
    return next(trial.seconds for trial in task.history.trials if trial.kept)


def _outcome(task: Task) -> str:
    best = task.history.best.candidate if task.history.best else Candidate()
    if best.trace:
        parts = ["tuned: MetaSchedule trace"]
    elif best.decisions:
        parts = ["tuned: " + ", ".join(f"{k} = {v}" for k, v in sorted(best.decisions.items()))]
    elif task.trials:
        parts = ["default: none was faster"]
    else:
        return f"default: {task.stopped or 'the trials went to slower kernels'}"
    if errors := Counter(trial.error for trial in task.trials if trial.error):
        parts.append(f"{errors.total()} failed, such as: {errors.most_common(1)[0][0]}")
    if skips := task.traces.skips.counts:
        listed = (f"{step.name} ({obstacle.name})".lower() for step, obstacle in skips)
        parts.append(f"skipped {', '.join(listed)}")
    return "; ".join(filter(None, [*parts, task.stopped]))
