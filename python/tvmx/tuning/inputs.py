"""Made-up arguments for a kernel, the same in every process."""

from dataclasses import dataclass

import ml_dtypes  # noqa: F401 - gives NumPy bfloat16 and float8
import numpy as np
import tvm_ffi
from tvm import ir, sym, tirx

from tvmx.kernel.walk import nodes

_SAFE_LIMIT = 2  # zeros and ones serve as most indices, counts and masks
_NARROW_LIMIT = 100


@dataclass(frozen=True)
class Parameter:
    shape: tuple[int, ...]
    dtype: str
    limit: int  # integers are drawn from below this


@dataclass(frozen=True)
class Inputs:
    params: tuple[Parameter, ...]
    # Positive floats and zero integers, for a kernel that takes roots or rejects the usual ones.
    tame: bool = False

    @classmethod
    def of(cls, func: tirx.PrimFunc) -> "Inputs":
        limits, params = _index_limits(func), []
        for param in func.params:
            dtype = str(param.ty.dtype)
            usual = _NARROW_LIMIT if dtype.endswith(("int8", "int16")) else _SAFE_LIMIT
            params.append(
                Parameter(tuple(map(int, param.ty.shape)), dtype, limits.get(param, usual))
            )
        return cls(tuple(params))

    def array(self, position: int) -> np.ndarray:
        param, random = self.params[position], np.random.default_rng(position)
        if "float" in param.dtype:
            values = random.random(param.shape, np.float32)
            return np.asarray(values + 0.5 if self.tame else values * 2 - 1, param.dtype)
        most = 1 if param.dtype == "bool" else np.iinfo(param.dtype).max
        limit = 1 if self.tame else max(min(param.limit, most + 1), 1)
        return np.asarray(random.integers(0, limit, param.shape), param.dtype)


def _index_limits(func: tirx.PrimFunc) -> dict[ir.Var, int]:
    """Let indices range over their whole axis, or a gather would be timed on two cached rows."""
    limits: dict[ir.Var, int] = {}

    def note(buffer: ir.Var, indices: list[ir.Expr]) -> None:
        for index, extent in zip(indices, buffer.ty.shape, strict=False):
            for source in {load.source for load in nodes(index, ir.TensorLoad)}:
                limit = int(extent) if _stays_within(index, source, extent) else _SAFE_LIMIT
                limits[source] = min(limit, limits.get(source, limit))

    tvm_ffi.structural_walk(
        func.body,
        [
            (ir.TensorLoad, lambda load: note(load.source, load.indices)),
            (tirx.BufferStore, lambda store: note(store.buffer, store.indices)),
        ],
    )
    return limits


def _stays_within(index: ir.Expr, source: ir.Var, extent: ir.Expr) -> bool:
    """Whether `index` is below `extent` if all the values in `source` are."""
    if not isinstance(extent, tirx.IntImm) or "int" not in str(source.ty.dtype):
        return False
    value, analyzer = tirx.Var("value", str(source.ty.dtype)), sym.Analyzer()
    analyzer.update(value, sym.ConstIntBound(0, max(int(extent) - 1, 0)))
    bound = analyzer.const_int_bound(
        tvm_ffi.structural_map(
            index, (ir.TensorLoad, lambda load: value if load.source.same_as(source) else load)
        )
    )
    return bool(bound.min_value >= 0 and bound.max_value < int(extent))
