"""Made-up arguments for a kernel, the same in every process."""

from dataclasses import dataclass

import ml_dtypes  # noqa: F401 - gives NumPy bfloat16 and float8
import numpy as np
from tvm import tirx


@dataclass(frozen=True)
class Inputs:
    specs: tuple[tuple[tuple[int, ...], str], ...]  # each parameter's shape and dtype
    # Positive floats and zero integers, for a kernel that takes roots or has an axis of one.
    tame: bool = False

    @classmethod
    def of(cls, func: tirx.PrimFunc) -> "Inputs":
        return cls(tuple((tuple(map(int, p.ty.shape)), str(p.ty.dtype)) for p in func.params))

    def array(self, position: int) -> np.ndarray:
        """Wide integers are zeros and ones, since they may be indices."""
        (shape, dtype), random = self.specs[position], np.random.default_rng(position)
        if "float" in dtype:
            values = random.random(shape, np.float32)
            return np.asarray(values + 0.5 if self.tame else values * 2 - 1, dtype)
        is_narrow = dtype.endswith(("int8", "int16"))
        limit = 1 if self.tame else 100 if is_narrow else 2
        return np.asarray(random.integers(0, limit, shape), dtype)
