"""Tuning records as a MetaSchedule database."""

import contextlib
import json
import logging
import os
from typing import TypeAlias

import tvm_ffi
from tvm.s_tir import meta_schedule as ms

from tvmx.records.journal import MALFORMED, read_histories, records_file
from tvmx.runtime.files import digest, file_digest

_log = logging.getLogger(__name__)

DatabaseLike: TypeAlias = ms.Database | str | os.PathLike[str] | None


def load_database(path: str | os.PathLike[str]) -> ms.Database:
    """Open the records that `tune` left in a folder.

    A kernel's fastest record is always one that was kept: a trial that failed is left out, and so
    is one that seemed faster but did not win its rematch.
    """
    database, file, broken = ms.database.MemoryDatabase(), records_file(path), 0
    for history in read_histories(file).values():
        mod, target = history.workload.mod, history.workload.target
        workload, has_best = database.commit_workload(mod), False
        for trial in sorted(history.trials, key=lambda trial: trial.seconds):
            if trial.error or not (trial.kept or has_best):
                continue
            try:
                trace = trial.candidate.schedule(mod).trace
            except MALFORMED:
                broken += 1
                continue
            record = ms.database.TuningRecord(trace, workload, [trial.seconds], target)
            database.commit_tuning_record(record)
            has_best = True
    if broken:
        _log.warning("%s: skipped %d records that do not fit their kernels", file, broken)
    return database


def as_database(database: DatabaseLike) -> ms.Database | None:
    if database is None or isinstance(database, ms.Database):
        return database
    if not isinstance(database, str | os.PathLike):
        raise TypeError(
            f"database must be a MetaSchedule Database or a path, not {type(database).__name__}"
        )
    return load_database(database)


def using(database: DatabaseLike) -> contextlib.AbstractContextManager[object]:
    """Put a database in scope. With None, whichever is in scope stays."""
    opened = as_database(database)
    return contextlib.nullcontext() if opened is None else opened


def listed_records(database: ms.Database) -> list[ms.database.TuningRecord] | None:
    """Return None for a database that only answers queries, such as a union."""
    try:
        return list(database.get_all_tuning_records())
    except (NotImplementedError, RuntimeError):
        return None


def records_fingerprint(database: DatabaseLike) -> bytes | None:
    """Digest the records that `using(database)` puts in scope, if they can be listed."""
    if isinstance(database, str | os.PathLike):
        return file_digest(records_file(database))
    opened = ms.Database.current() if database is None else as_database(database)
    records = [] if opened is None else listed_records(opened)
    if records is None:
        return None
    facts = [
        [tvm_ffi.structural_hash(r.workload.mod), str(r.trace), str(r.run_secs), str(r.target)]
        for r in records
    ]
    return digest(json.dumps(facts).encode())
