"""Times a model under tvmx and under stock TVM, and compares their results."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from tvmx.building import build
from tvmx.frontend.sources import import_model
from tvmx.runtime.model import Input, Model

TOLERANCE = 1e-4  # of an output's largest value
SECONDS = 1.0  # of timed calls for each compiler


def compare_with_stock(source: Any, dynamic: int, say: Callable[[str], None]) -> bool:
    """Report both compilers' times, and return whether their results agree."""
    imported = import_model(source)
    arrays = [made_up(spec, dynamic) for spec in imported.inputs]
    results, times = [], []
    for name, compiler in (("tvmx", build), ("stock TVM", relax.build)):
        start = time.perf_counter()
        model = Model(compiler(imported.mod, "llvm"), imported.inputs, tvm.cpu(), threads=None)
        compiling = time.perf_counter() - start
        results.append(model(*arrays))
        times.append(median_seconds(lambda model=model: model(*arrays), SECONDS))  # type: ignore[misc]
        say(f"{name:<10}{times[-1] * 1e3:10.3f} ms a call, compiled in {compiling:.1f} s")
    error = relative_error(*results)
    verdict = "agree" if error <= TOLERANCE else "DIFFER"
    say(
        f"tvmx is {times[1] / times[0]:.1f} times as fast. The results {verdict}: error {error:.1e}."
    )
    return error <= TOLERANCE


def made_up(spec: Input, dynamic: int) -> np.ndarray:
    """A plausible input. Integers are ones, which are valid as masks and mostly as indices."""
    shape = [n if isinstance(n, int) else dynamic if d else 1 for d, n in enumerate(spec.shape)]
    if "float" in spec.dtype:
        return np.asarray(np.random.default_rng(0).standard_normal(shape), spec.dtype)
    return np.ones(shape, spec.dtype)


def median_seconds(call: Callable[[], Any], budget: float) -> float:
    """The median time of as many calls as fit the budget, and at least one."""
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def relative_error(results: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> float:
    """The largest difference in any output, as a share of its largest finite reference value."""
    worst = 0.0
    for result, reference in zip(results, references, strict=True):
        got, want = result.astype("float64"), reference.astype("float64")
        finite = np.isfinite(want)
        if got.shape != want.shape or not np.array_equal(
            got[~finite], want[~finite], equal_nan=True
        ):
            return np.inf
        difference = np.nan_to_num(np.abs(got[finite] - want[finite]), nan=np.inf).max(initial=0)
        worst = max(worst, difference / (np.abs(want[finite]).max(initial=0) or 1.0))
    return worst
