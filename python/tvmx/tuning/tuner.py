"""`tvmx.tune`"""

import contextlib
import logging
import math
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.progress import BarColumn
from tvm import IRModule, tirx
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.meta_schedule.runner import RPCConfig
from tvm.target import Target

from tvmx._native import core
from tvmx.building import as_module
from tvmx.compiling import target_for
from tvmx.driver import run_phases
from tvmx.frontend.imported import Shapes
from tvmx.frontend.sources import import_model
from tvmx.kernel.precision import Precision
from tvmx.pipeline import phases_before_records
from tvmx.records.database import load_database
from tvmx.records.journal import open_journal
from tvmx.target import TargetLike
from tvmx.terminal import showing_status
from tvmx.tuning.processes import OutOfTimeError, Pool
from tvmx.tuning.remote import Tracker
from tvmx.tuning.rounds import Rounds
from tvmx.tuning.summary import KernelSummary, format_table, summarize
from tvmx.tuning.task import find_tasks

_log = logging.getLogger(__name__)

DEFAULT_TRIALS = 256
_MOST_BUILDERS = 16


def tune(
    mod: Any,
    target: TargetLike = None,
    work_dir: str | os.PathLike[str] = "tvmx-tuning",
    max_trials: int | None = None,
    *,
    seconds: float | None = None,
    rpc: str | RPCConfig | None = None,
    shapes: Shapes | None = None,
    threads: int | None = None,
    precision: Precision = "float32",
    timeout: float = 60,
    seed: int = 0,
    verbose: bool = True,
) -> ms.Database:
    """Search for faster kernels, and return the records for `build(..., database=)`.

    `mod` is anything that `build` or `compile` takes. Each trial is saved in `work_dir`, and a
    later call resumes from there. The search ends when the module's kernels have `max_trials` on
    record, or after `seconds`; with neither, at 256 trials.

    `rpc` is a tracker's "HOST:PORT/KEY", whose servers then do the measuring. `timeout` is how many
    seconds a candidate may take to compile, and to run. With `verbose` there is a progress bar on
    a terminal, and a table at the end.
    """
    settings = Settings(Path(work_dir), max_trials, seconds, rpc, timeout, seed, verbose)
    kernels = search(mod, target_for(target, threads), shapes, precision, settings)
    if verbose:
        print(format_table(kernels))
    return load_database(work_dir)


@dataclass(frozen=True)
class Settings:
    work_dir: Path
    max_trials: int | None = None
    seconds: float | None = None
    rpc: str | RPCConfig | None = None
    timeout: float = 60
    seed: int = 0
    verbose: bool = True

    def __post_init__(self) -> None:
        if self.max_trials is not None and not (
            isinstance(self.max_trials, int) and self.max_trials >= 0
        ):
            raise ValueError(f"max_trials must be a whole number, not {self.max_trials!r}")
        for name in ("seconds", "timeout"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} must be a positive number, not {value!r}")

    @property
    def trial_limit(self) -> float:
        if self.max_trials is not None:
            return self.max_trials
        return DEFAULT_TRIALS if self.seconds is None else math.inf


def search(
    source: Any, target: Target, shapes: Shapes | None, precision: Precision, settings: Settings
) -> list[KernelSummary]:
    start, limit, seconds = time.monotonic(), settings.trial_limit, settings.seconds or math.inf
    if target.kind.name != "llvm" and "gpu" not in target.keys:
        raise ValueError(f"tuning needs an LLVM or GPU target, not {target.kind.name!r}")
    tracker = None if settings.rpc is None else Tracker.parse(settings.rpc)
    machines = tracker.count_servers() if tracker else 1
    _log.info("importing")
    is_module = isinstance(source, IRModule | tirx.PrimFunc) and not shapes
    mod = as_module(source) if is_module else import_model(source, shapes).mod

    _log.info("tuning")
    folder, width = settings.work_dir.absolute(), min(core.usable_cores(), _MOST_BUILDERS)
    with contextlib.ExitStack() as stack:
        journal = stack.enter_context(open_journal(folder, start + seconds))
        show = stack.enter_context(showing_status(BarColumn(), enabled=settings.verbose))
        scratch = folder / ".tvmx-scratch"
        shutil.rmtree(scratch, ignore_errors=True)  # of a run that was killed
        scratch.mkdir()
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        builders, runners = (
            stack.enter_context(Pool(folder / "workers.log", start + seconds)) for _ in range(2)
        )
        mod = run_phases(mod, target, phases_before_records(target, precision))
        tasks, left = find_tasks(mod, target, journal, settings.seed)

        def on_step(description: str) -> None:
            trials = sum(len(task.trials) for task in tasks)
            share = max(trials / max(limit, 1), (time.monotonic() - start) / seconds)
            show(description=f"{trials} trials, {description}", completed=share, total=1)

        if tasks and sum(len(task.trials) for task in tasks) < limit:
            builders.start(width)
            runners.start(machines)
        threads = int(target.attrs.get("num-cores", 0)) or None
        rounds = Rounds(
            *(tasks, journal, builders, runners, width, scratch),
            *(tracker, threads, settings.timeout, on_step),
        )
        with contextlib.suppress(OutOfTimeError):
            rounds.run(limit)
    return summarize(tasks, left)
