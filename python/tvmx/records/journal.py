"""The file of records: one JSON object to a line, only ever appended to. See docs/tuning.md."""

import base64
import contextlib
import fcntl
import json
import logging
import math
import os
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import tvm
from tvm.target import Target

from tvmx.errors import describe_error
from tvmx.records.candidate import Candidate
from tvmx.records.workload import Workload

_log = logging.getLogger(__name__)

VERSION = 1
FILE_NAME = "records.jsonl"
_MARK = "tvmx_records"  # the key of each line's version
# How json, zlib and TVM refuse what they are given.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RuntimeError, zlib.error)


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    seconds: float = math.inf  # the time of the kernel to beat, times their ratio side by side
    error: str | None = None
    kept: bool = False  # it is the default, or it won its rematch


@dataclass
class History:
    """The trials of one workload. The first is that of the default kernel."""

    workload: Workload
    trials: list[Trial] = field(default_factory=list)

    @property
    def best(self) -> Trial | None:
        kept = (trial for trial in self.trials if trial.kept)
        return min(kept, key=lambda trial: trial.seconds, default=None)


def records_file(path: str | os.PathLike[str]) -> Path:
    """Take a folder of `tune`, or the file in it."""
    file = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise FileNotFoundError(f"there are no tuning records at {file}: `tvmx.tune` writes them")
    return file


def read_histories(file: Path) -> dict[str, History]:
    """Return each workload's history by its key. A damaged line is skipped, with a warning."""
    histories: dict[str, History] = {}
    text = file.read_text("utf-8-sig", errors="replace")
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), start=1) if line.strip()]
    if lines and not any(_looks_ours(line) for _, line in lines):
        raise ValueError(f"{file} is not a file of tvmx's tuning records: UTF-8, one to a line")
    skipped = []
    for number, line in lines:
        try:
            entry = json.loads(line)
            is_newer = entry[_MARK] > VERSION
            if not is_newer:
                _add(histories, entry)
        except MALFORMED as error:
            skipped.append((number, f"{type(error).__name__}: {describe_error(error)}"))
            continue
        if is_newer:
            raise ValueError(
                f"{file} has records of format {entry[_MARK]}, and this tvmx reads up to format "
                f"{VERSION}: upgrade tvmx"
            )
    if skipped:
        (number, reason), more = skipped[0], len(skipped) - 1
        others = f" and {more} more" if more else ""
        message = "%s: skipped line %d%s, torn or damaged (%s)"
        _log.warning(message, file, number, others, reason.splitlines()[0])
    return histories


def _looks_ours(line: str) -> bool:
    is_torn_early = len(line) > 1 and f'{{"{_MARK}"'.startswith(line)
    return is_torn_early or (line.startswith("{") and _MARK in line)


def _add(histories: dict[str, History], entry: dict[str, Any]) -> None:
    if "workload" in entry:
        mod = tvm.ir.load_json(zlib.decompress(base64.b64decode(entry["workload"])).decode())
        histories.setdefault(entry["kernel"], History(Workload(mod, Target(entry["target"]))))
        return
    decisions = {str(name): str(label) for name, label in entry.get("decisions", {}).items()}
    candidate = Candidate(decisions, entry.get("trace"))
    if "error" in entry:
        trial = Trial(candidate, error=str(entry["error"]))
    elif 0 < entry["seconds"] < math.inf:
        trial = Trial(candidate, entry["seconds"], kept=entry["kept"] is True)
    else:
        raise ValueError(f"a time of {entry['seconds']}")
    histories[entry["kernel"]].trials.append(trial)


class Journal:
    """The file, as the one run that holds its lock sees it."""

    def __init__(self, file: BinaryIO, histories: dict[str, History]) -> None:
        self._file = file
        self._histories = histories
        self._written = set(histories)

    def history_of(self, workload: Workload) -> History:
        return self._histories.setdefault(workload.key, History(workload))

    def add(self, name: str, workload: Workload, trial: Trial) -> None:
        """Put a trial on the disk and in its history. `name` is for people who read the file."""
        if workload.key not in self._written:
            code = zlib.compress(tvm.ir.save_json(workload.mod).encode())
            target = json.loads(str(workload.target))
            self._append(
                workload, name=name, target=target, workload=base64.b64encode(code).decode()
            )
            self._written.add(workload.key)
        candidate = trial.candidate
        outcome = (
            {"error": trial.error}
            if trial.error
            else {"seconds": trial.seconds, "kept": trial.kept}
        )
        how = {"trace": candidate.trace} if candidate.trace else {"decisions": candidate.decisions}
        self._append(workload, **outcome, **how)
        self.history_of(workload).trials.append(trial)

    def _append(self, workload: Workload, /, **fields: Any) -> None:
        line = json.dumps({_MARK: VERSION, "kernel": workload.key, **fields}) + "\n"
        size = os.fstat(self._file.fileno()).st_size
        is_torn = size > 0 and os.pread(self._file.fileno(), 1, size - 1) != b"\n"
        self._file.write(b"\n" * is_torn + line.encode())
        self._file.flush()
        os.fdatasync(self._file.fileno())


@contextlib.contextmanager
def open_journal(folder: Path, deadline: float = math.inf) -> Iterator[Journal]:
    """Wait for any other run in the folder. Two at once would spoil each other's timings."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, but tuning needs a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / FILE_NAME).open("a+b") as file:
        if not _try_lock(file):
            _log.warning("waiting for another run in %s, to resume where it stops", folder)
        while not _try_lock(file):
            if time.monotonic() > deadline:
                raise TimeoutError(f"another run has held {folder} for the whole time budget")
            time.sleep(0.2)
        yield Journal(file, read_histories(folder / FILE_NAME))


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
