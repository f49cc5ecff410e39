"""What a tensor should hold, and how far rounding may move it.

Beside the exact result, the oracle evaluates a few shadows in which every inexact op adds noise
the size of its rounding error. Their spread is the tolerance. An element on which they disagree
wildly is ill-conditioned, and is not compared.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

SHADOWS = 4


def is_float(dtype):
    return "float" in str(dtype)


def widen(array):
    return array.astype("float64") if is_float(array.dtype) else array


def narrow(array, dtype):
    array = np.asarray(array)
    if is_float(dtype) and str(dtype) != "float64":
        array = array.astype("float32")
    return array.astype(dtype)


@dataclass
class Expected:
    array: np.ndarray
    shadows: list | None = None  # None if the array must be met bit for bit

    def spread(self):
        """Return each element's tolerance, which is infinite where it is not compared."""
        value = widen(self.array)
        with np.errstate(invalid="ignore"):
            gaps = [
                np.where((s == value) | (np.isnan(s) & np.isnan(value)), 0, abs(s - value))
                for s in map(widen, self.shadows)
            ]
            gap = np.nan_to_num(np.max(gaps, axis=0), nan=np.inf, posinf=np.inf)
            size = np.where(np.isfinite(value), abs(value), 0)
            return np.where(gap > 0.1 * (size + 1), np.inf, 8 * gap)

    def check(self, actual):
        assert (actual.shape, actual.dtype) == (self.array.shape, self.array.dtype)
        got, want = widen(actual), widen(self.array)
        with np.errstate(invalid="ignore"):
            right = (got == want) | ((got != got) & (want != want))
            if self.shadows is not None:
                spread = self.spread()
                right |= np.isinf(spread) | (abs(got - want) <= spread)
        assert right.all(), f"got {got[~right][:8]}, not {want[~right][:8]}"


def evaluate(function, operands, dtypes, rounds, noise):
    """Return an Expected for each result of `function`, which computes in float64.

    `rounds` is "never", "once" (as an IEEE operation does) or "often".
    """

    def run(arrays):
        results = function(*map(widen, arrays))
        return [np.asarray(r) for r in (results if isinstance(results, list) else [results])]

    with np.errstate(all="ignore"):
        ideals = run([x.array for x in operands])
        blurred = any(x.shadows is not None for x in operands)
        others = [
            run([x.shadows[n] if x.shadows else x.array for x in operands]) if blurred else ideals
            for n in range(SHADOWS)
        ]
        sizes = [abs(widen(x.array)) for x in operands if is_float(x.array.dtype)]
        largest = sorted(size[np.isfinite(size)].max(initial=1) for size in sizes)[-2:]
        floor = np.prod(largest) if rounds == "often" else 0
        results = []
        for n, (ideal, dtype) in enumerate(zip(ideals, dtypes, strict=True)):
            result = Expected(narrow(ideal, dtype))
            is_kept = np.array_equal(widen(result.array), ideal, equal_nan=is_float(dtype))
            is_exact = rounds == "never" or (rounds == "once" and is_kept and dtype != "float64")
            if is_float(dtype) and (blurred or not is_exact):
                result.shadows = [_blur(other[n], dtype, floor, noise) for other in others]
                lost = np.isinf(result.spread())
                result.shadows[0] = np.where(lost, np.nan, result.shadows[0]).astype(dtype)
                result.shadows[1] = np.where(lost, 0.5, result.shadows[1]).astype(dtype)
            results.append(result)
        return results


def _blur(ideal, dtype, floor, noise):
    step = float(ml_dtypes.finfo(dtype).eps)
    # Long computations run in float32 at least, so only their last rounding is coarser.
    error = step * abs(ideal) + 2 * min(step, 2.0**-23) * (abs(ideal) + floor)
    error = error * noise.choice([-1, 1], ideal.shape) * noise.uniform(1, 2, ideal.shape)
    return narrow(np.where(np.isfinite(ideal), ideal + error, ideal), dtype)
