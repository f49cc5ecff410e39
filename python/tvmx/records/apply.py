"""The pass that gives kernels their tuning records."""

import logging
import statistics
from collections import defaultdict

import tvm_ffi
from tvm import IRModule, s_tir, tirx
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.meta_schedule.database import TuningRecord
from tvm.target import Target

from tvmx.cpu.weights import constant_params
from tvmx.kernel.report import SCHEDULED, with_records, with_remark
from tvmx.records.candidate import with_schedule
from tvmx.records.database import listed_records
from tvmx.records.workload import Workload, code_of, copy_of, kernel_in

_log = logging.getLogger(__name__)

_FAILED = 1e10  # the time by which MetaSchedule records a failure


def ApplyRecords(target: Target) -> Pass:
    """Give each unscheduled kernel its fastest record in the database that is in scope.

    A trace is replayed here. A template's decisions are left on the kernel, for the backend.
    """

    def run(mod: IRModule, _: PassContext) -> IRModule:
        database = ms.Database.current()
        if database is None:
            return mod
        index, constants, result = _Index(database), constant_params(mod), mod.clone()
        objections, applied = set(), False
        for var, func in mod.functions_items():
            if not isinstance(func, tirx.PrimFunc) or func.attrs.get(SCHEDULED):
                continue
            workload = Workload.of(func, constants.get(var, ()), target)
            verdicts = [
                (record, workload.objection_to(record.workload.mod, record.target))
                for record in index.records_of(func, workload, var.name_hint)
            ]
            if records := [record for record, objection in verdicts if objection is None]:
                tuned = with_schedule(func, _replay(min(records, key=_time)), target)
                result[var] = with_records(tuned, len(records))
                applied = True
            elif verdicts:
                objections.add(objection := f"its tuning records are {verdicts[0][1]}")
                result[var] = with_remark(func, objection)
        for objection in sorted(objections):
            _log.warning("a kernel keeps its default schedule, since %s", objection)
        if index.by_code and not (applied or objections):
            _log.warning("no tuning record matches a kernel of this module")
        return result

    return module_pass(run, opt_level=0, name="tvmx.ApplyRecords")


class _Index:
    """Finds records by a kernel's code alone, which a database's own lookup does not."""

    def __init__(self, database: ms.Database) -> None:
        records = listed_records(database)
        self._unlisted = database if records is None else None
        by_workload = defaultdict(list)
        for record in records or ():
            if _time(record) < _FAILED and len(record.workload.mod.functions) == 1:
                by_workload[record.workload].append(record)
        self.by_code: dict[int, list[tuple[tirx.PrimFunc, list[TuningRecord]]]] = {}
        for workload, group in by_workload.items():
            code = code_of(kernel_in(workload.mod))
            self.by_code.setdefault(tvm_ffi.structural_hash(code), []).append((code, group))

    def records_of(self, func: tirx.PrimFunc, workload: Workload, name: str) -> list[TuningRecord]:
        if self._unlisted is not None:
            query = self._unlisted.query_tuning_record
            answers = (
                query(mod, workload.target, name)
                for mod in (workload.mod, ms.tune_context._normalize_mod(func))
            )
            return next(([record] for record in answers if record is not None), [])
        code = code_of(func)
        return [
            record
            for other, group in self.by_code.get(tvm_ffi.structural_hash(code), ())
            if tvm_ffi.structural_equal(code, other)
            for record in group
        ]


def _time(record: TuningRecord) -> float:
    """A record that was never measured, as one written by hand, comes after all that were."""
    return statistics.fmean(map(float, record.run_secs)) if record.run_secs else _FAILED / 2


def _replay(record: TuningRecord) -> s_tir.Schedule:
    # The trace goes by the names of blocks, in which equal kernels may differ.
    schedule = s_tir.Schedule(copy_of(record.workload.mod))
    record.trace.apply_to_schedule(schedule, remove_postproc=False)
    return schedule
