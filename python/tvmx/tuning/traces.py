"""Searches MetaSchedule's space for a kernel, by sampling it and mutating the fastest traces.

TVM's evolutionary search replays thousands of traces for each batch, and at first ranks them at
random. This uses its rules, mutators and cost model, but replays few traces until the model has
data.
"""

import contextlib
import importlib.util
import random
from collections.abc import Sequence
from functools import cached_property

import tvm_ffi
from tvm import s_tir
from tvm.s_tir import meta_schedule as ms
from tvm.target import Target

from tvmx.records.candidate import Candidate, drops_nan
from tvmx.records.journal import MALFORMED, Trial
from tvmx.records.workload import Workload, copy_of, kernel_in
from tvmx.target import describe_gpu
from tvmx.tuning.postproc import Skips, made_safe

_SAMPLED_FIRST = 8  # trials, before any is mutated
_SAMPLED_SHARE = 0.2  # after that
_PARENTS = 4
_ATTEMPTS = 48  # in a row that give nothing new, after which the space counts as exhausted
_MODEL_TRIALS = 48  # before the cost model is asked
_MODEL_BATCH = 16  # trials between its updates
_RANKED = 8  # candidates that it sees for each that is measured


class TraceSearch:
    def __init__(self, workload: Workload, seed: int) -> None:
        self.skips = Skips()
        self._workload = workload
        self._random = random.Random(seed)
        self._seen: set[int] = set()
        self._replayed = 0
        self._measured: list[tuple[float, s_tir.Schedule]] = []
        self._model: ms.CostModel | None = None
        self._learned = 0

    @staticmethod
    def owns(trial: Trial) -> bool:
        return trial.candidate.trace is not None

    def propose(self, trials: Sequence[Trial]) -> Candidate | None:
        """Return a candidate that is not among `trials`, or None if none is found."""
        self._replay(trials[self._replayed :])
        model, found = self._trained_model(), {}
        for _ in range(_ATTEMPTS):
            schedule = self._draw()
            if schedule is not None and (key := _key(schedule)) not in self._seen:
                found[key] = schedule
            if len(found) == (1 if model is None else _RANKED):
                break
        if not found:
            return None
        schedules = list(found.values())
        scores = [0] if model is None else model.predict(self._context, _as_candidates(schedules))
        chosen = schedules[max(range(len(scores)), key=scores.__getitem__)]
        self._seen.add(_key(chosen))
        return Candidate.from_schedule(chosen)

    def _replay(self, trials: Sequence[Trial]) -> None:
        self._replayed += len(trials)
        for trial in trials:
            with contextlib.suppress(*MALFORMED):  # loading the database warns of it
                schedule = trial.candidate.schedule(self._workload.mod)
                self._seen.add(_key(schedule))
                if not trial.error:
                    self._measured.append((trial.seconds, schedule))

    def _trained_model(self) -> ms.CostModel | None:
        if len(self._measured) < _MODEL_TRIALS or importlib.util.find_spec("xgboost") is None:
            return None
        if self._model is None:
            self._model = ms.cost_model.XGBModel(
                num_warmup_samples=0, early_stopping_rounds=5, num_tuning_cores=1
            )
        if len(fresh := self._measured[self._learned :]) >= _MODEL_BATCH:
            results = [ms.runner.RunnerResult([seconds], None) for seconds, _ in fresh]
            self._model.update(self._context, _as_candidates([s for _, s in fresh]), results)
            self._learned += len(fresh)
        return self._model

    def _draw(self) -> s_tir.Schedule | None:
        """Return None where TVM refuses a trace, as it does for many that are drawn at random."""
        mod = copy_of(self._workload.mod)
        schedule = s_tir.Schedule(mod, seed=self._seed(), error_render_level="none")
        try:
            if (trace := self._draw_trace()) is None:
                return None
            trace.apply_to_schedule(schedule, remove_postproc=True)
            schedule.enter_postproc()
            is_valid = all(postproc.apply(schedule) for postproc in self._postprocs)
        except MALFORMED:
            return None
        return schedule if is_valid and not drops_nan(kernel_in(schedule.mod)) else None

    def _draw_trace(self) -> s_tir.Trace | None:
        if len(self._measured) < _SAMPLED_FIRST or self._random.random() < _SAMPLED_SHARE:
            return s_tir.Trace(self._random.choice(self._designs).insts, {})
        fastest = sorted(self._measured, key=lambda entry: entry[0])[:_PARENTS]
        weights = [2.0**-rank for rank in range(len(fastest))]
        ((_, parent),) = self._random.choices(fastest, weights)
        mutators = self._context.space_generator.mutator_probs
        (mutator,) = self._random.choices(list(mutators), list(map(float, mutators.values())))
        return ms._ffi_api.MutatorApply(mutator, parent.trace, self._seed())

    @cached_property
    def _designs(self) -> list[s_tir.Trace]:
        """TVM's rules may raise on an irregular kernel. The rule for loops alone never does."""
        # TOPI's custom rules are for forms that tvmx never makes, and TVM warns of each it lacks.
        custom = ms.schedule_rule.ApplyCustomRule
        rules = [r for r in ms.ScheduleRule.create(self._kind) if not isinstance(r, custom)]
        spaces, designs = [rules], []
        if self._kind == "llvm":
            is_stock = [isinstance(r, ms.schedule_rule.ParallelizeVectorizeUnroll) for r in rules]
            at = is_stock.index(True)
            spaces += [rules, [rules[at]]]
            spaces += [[*rules[:at], rule, *rules[at + 1 :]] for rule in _loop_rules()]
        for space in spaces:
            with contextlib.suppress(*MALFORMED):
                schedules = self._new_context(space).generate_design_space()
                designs += [s.trace.simplified(remove_postproc=True) for s in schedules]
        return designs

    @cached_property
    def _context(self) -> ms.TuneContext:
        return self._new_context([])

    @cached_property
    def _postprocs(self) -> list[ms.Postproc]:
        return list(self._context.space_generator.postprocs)

    @property
    def _kind(self) -> str:
        return "cuda" if "gpu" in self._workload.target.keys else "llvm"

    def _new_context(self, rules: Sequence[ms.ScheduleRule]) -> ms.TuneContext:
        # Ours copes with loops of varying length, and a layout is not the kernel's to change.
        needless = (ms.postproc.DisallowDynamicLoop, ms.postproc.RewriteLayout)
        stock = ms.Postproc.create(self._kind)
        if self._kind == "llvm":
            stock = [postproc for postproc in stock if not isinstance(postproc, needless)]
        postprocs = made_safe(stock, self.skips)
        space = ms.space_generator.PostOrderApply(None, list(rules), postprocs, self._kind)
        target = self._workload.target
        if self._kind == "cuda":
            gpu = describe_gpu(target)  # MetaSchedule has no defaults for these
            limits = {
                "max_threads_per_block": gpu.max_threads,
                "max_shared_memory_per_block": gpu.shared_bytes,
            }
            target = Target({**target.export(), **limits})
        # The class's own constructor imports every tensor intrinsic, which takes 20 s.
        context = ms._ffi_api.TuneContext(
            copy_of(self._workload.mod),
            target,
            space,
            None,
            "main",
            1,
            self._seed(),
            lambda *_: None,
        )
        ms._ffi_api.TuneContextInitialize(context)
        return context

    def _seed(self) -> int:
        return self._random.randrange(1, 2**31 - 1)


def _loop_rules() -> list[ms.ScheduleRule]:
    """Settings that TVM's space lacks: vectors left to LLVM, and no threads."""
    rule = ms.schedule_rule.ParallelizeVectorizeUnroll
    return [rule(jobs, lanes, [0, 16, 64, 512]) for jobs, lanes in ((16, -1), (-1, 64))]


def _key(schedule: s_tir.Schedule) -> int:
    return int(tvm_ffi.structural_hash(schedule.mod))


def _as_candidates(schedules: Sequence[s_tir.Schedule]) -> list[ms.MeasureCandidate]:
    return [ms.MeasureCandidate(schedule, []) for schedule in schedules]
