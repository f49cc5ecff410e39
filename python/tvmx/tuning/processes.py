"""Worker processes, which may crash or hang, and which end with the process that started them.

TVM's own pool leaves a hung worker behind when its parent is killed, and the standard library's
would run the user's script again in each worker.
"""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, TypeVar

from tvmx.errors import describe_error

Tag = TypeVar("Tag")

_START = f"""\
import sys
sys.path[:] = sys.argv[2:]
sys.modules["torch"] = None  # TVM imports it if it can, which takes seconds
import signal
signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
from {__name__} import serve
serve(int(sys.argv[1]))
"""


@dataclass(frozen=True)
class Job:
    work: Callable[[], Any]  # it and its result are pickled
    timeout: float


@dataclass(frozen=True)
class Failure:
    reason: str


class SetupError(OSError):
    """No job can succeed, so the run stops. Any other error fails only its own job."""


class OutOfTimeError(Exception):
    """The run's time budget is spent."""


class Pool:
    def __init__(self, log: Path, deadline: float = math.inf) -> None:
        self._log = log
        self._deadline = deadline
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, tuple[Any, float, float]] = {}  # its tag, timeout and deadline

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        for worker in (*self._idle, *self._busy):
            worker.kill()

    def start(self, width: int) -> None:
        """Start workers ahead of their jobs."""
        while len(self._idle) + len(self._busy) < width:
            self._idle.append(_Worker(self._log))

    def run(self, jobs: Iterable[tuple[Tag, Job]], width: int) -> Iterator[tuple[Tag, Any]]:
        """Yield each job's tag and its result or Failure, with at most `width` jobs under way.

        A job is taken from `jobs` only when it can start, so it may depend on earlier results.
        """
        jobs = iter(jobs)
        while True:
            while len(self._busy) < width and (entry := next(jobs, None)):
                self._send(*entry)
            if not self._busy:
                return
            yield self._next_result()

    def _send(self, tag: Any, job: Job) -> None:
        self.start(len(self._busy) + 1)
        worker = self._idle[0]
        if not worker.is_ready:
            self._wait([worker], math.inf)
            if isinstance(failure := worker.receive(), Failure):
                raise SetupError(f"a worker did not start: it {failure.reason}. See {self._log}")
            worker.is_ready = True
        self._busy[self._idle.pop(0)] = (tag, job.timeout, time.monotonic() + job.timeout)
        worker.send(job.work)

    def _next_result(self) -> tuple[Any, Any]:
        worker = min(self._busy, key=lambda worker: self._busy[worker][2])
        if answered := self._wait(self._busy, self._busy[worker][2]):
            worker, result = answered[0], answered[0].receive()
        else:
            worker.kill()
            result = Failure(f"gave no answer in {self._busy[worker][1]:.0f} s")
        tag = self._busy.pop(worker)[0]
        if worker.process.returncode is None:
            self._idle.append(worker)
        if isinstance(result, SetupError):
            raise result
        return tag, result

    def _wait(self, workers: Iterable["_Worker"], until: float) -> list["_Worker"]:
        left = min(until, self._deadline) - time.monotonic()
        ready = wait([w.connection for w in workers], None if left == math.inf else max(left, 0))
        if not ready and time.monotonic() >= self._deadline:
            raise OutOfTimeError
        return [worker for worker in workers if worker.connection in ready]


class _Worker:
    def __init__(self, log: Path) -> None:
        self.connection, theirs = Pipe()
        self.is_ready = False
        with theirs, log.open("ab") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )

    def send(self, work: Callable[[], Any]) -> None:
        try:
            self.connection.send(work)
        except ConnectionError:
            self.process.wait()  # `receive` says how it ended

    def receive(self) -> Any:
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            self.kill()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            return Failure(f"crashed ({cause})")

    def kill(self) -> None:
        with self.process, self.connection:
            self.process.kill()


def serve(descriptor: int) -> None:
    """The main loop of a worker."""

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    connection, result = Connection(descriptor), None
    while True:
        connection.send(result)
        work = connection.recv()
        try:
            result = work()
        except SetupError as error:
            result = error
        except Exception as error:  # noqa: BLE001 - it becomes the error of the trial, on record
            result = Failure(f"{type(error).__name__}: {describe_error(error).splitlines()[0]}")
