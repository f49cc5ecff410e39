"""`tvmx bench`"""

import logging
import statistics
import time
from dataclasses import dataclass

import numpy as np

from tvmx.cli.arrays import Arrays
from tvmx.cli.engines import ENGINES, Call
from tvmx.cli.execute import DIFFERS, Result
from tvmx.cli.isolated import isolated
from tvmx.cli.job import Job
from tvmx.cli.run import running
from tvmx.comparing import differences
from tvmx.errors import describe_error

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Measurement:
    outputs: list[np.ndarray]
    seconds: float  # the median of a call
    load_seconds: float


def main(job: Job, against: str | None, seconds: float, tolerance: float | None) -> Result:
    rivals = _rivals(against, job.format)
    start = time.perf_counter()
    model = job.compiled()
    load_seconds = time.perf_counter() - start
    inputs = job.arrays(model.inputs)
    arrays = list(inputs.values())
    _log.info("timing tvmx")
    with running():
        ours = _measure(lambda: model(*arrays), seconds, load_seconds)
    lines = [_line("tvmx", ours)]
    rows = [{"engine": "tvmx", "seconds": ours.seconds, "load_seconds": ours.load_seconds}]
    verdicts, all_agree = [], True
    for name in rivals:
        title = ENGINES[name].title
        _log.info("timing %s", title)
        # Engines that shared a process would take cores from each other, as idle threads spin.
        theirs = isolated(_measure_engine, name, job, inputs, seconds)
        found = differences(ours.outputs, theirs.outputs, job.tolerance(tolerance))
        error, agree = max(d.error for d in found), all(d.is_within for d in found)
        all_agree &= agree
        lines.append(_line(title, theirs))
        verdicts.append(
            f"tvmx is {theirs.seconds / ours.seconds:.2f} times as fast as {title}. "
            f"The results {'agree' if agree else 'DIFFER'}: error {error:.1e}."
        )
        times = {"seconds": theirs.seconds, "load_seconds": theirs.load_seconds}
        rows.append({"engine": name, **times, "error": error, "agrees": agree})
    return Result("\n".join(lines + verdicts), {"engines": rows}, 0 if all_agree else DIFFERS)


def _rivals(against: str | None, kind: str) -> list[str]:
    if against == "none" or (against is None and kind == "saved"):
        return []
    names = [name.strip() for name in (against or "tvm").split(",")]
    for name in names:
        if name not in ENGINES:
            raise ValueError(f"--against takes {', '.join(ENGINES)} or none, not {name!r}")
        if kind not in ENGINES[name].formats:
            raise ValueError(f"{ENGINES[name].title} cannot run this model: give an ONNX file")
    return names


def _measure_engine(name: str, job: Job, inputs: Arrays, seconds: float) -> _Measurement:
    try:
        start = time.perf_counter()
        call = ENGINES[name].prepare(job, inputs)
        return _measure(call, seconds, time.perf_counter() - start)
    except Exception as error:  # each engine has error types of its own
        raise ValueError(f"{ENGINES[name].title} failed: {describe_error(error)}") from error


def _measure(call: Call, budget: float, load_seconds: float) -> _Measurement:
    """Time as many calls as fit the budget. The first warms up, unless it takes all of that."""
    start = time.perf_counter()
    outputs = [np.array(output) for output in call()]
    first, times = time.perf_counter() - start, []
    while (now := time.perf_counter()) < start + budget:
        call()
        times.append(time.perf_counter() - now)
    return _Measurement(outputs, statistics.median(times or [first]), load_seconds)


def _line(title: str, measured: _Measurement) -> str:
    return (
        f"{title:<13}{measured.seconds * 1e3:10.3f} ms a call, "
        f"ready in {measured.load_seconds:.1f} s"
    )
