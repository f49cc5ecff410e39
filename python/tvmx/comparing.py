"""Says how far results are from a reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


@dataclass(frozen=True)
class Difference:
    error: float  # the largest, as a share of the reference's largest finite value
    tolerance: float

    @property
    def is_within(self) -> bool:
        return self.error <= self.tolerance


def difference(result: np.ndarray, reference: np.ndarray, tolerance: float | None) -> Difference:
    """Another shape, or an infinity or NaN that only one side has, is an infinite error."""
    if tolerance is None:
        tolerance = TOLERANCES.get(result.dtype.name, 0.0)
    if result.shape != reference.shape:
        return Difference(np.inf, tolerance)
    got, want = result.astype(np.longdouble), reference.astype(np.longdouble)  # holds any int64
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return Difference(np.inf, tolerance)
    error = np.abs(got[finite] - want[finite]).max(initial=0)
    scale = np.abs(want[finite]).max(initial=0) or 1.0
    return Difference(np.inf if np.isnan(error) else float(error / scale), tolerance)


def differences(
    results: Sequence[np.ndarray], references: Sequence[np.ndarray], tolerance: float | None
) -> list[Difference]:
    pairs = zip(results, references, strict=True)
    return [difference(result, np.asarray(reference), tolerance) for result, reference in pairs]
