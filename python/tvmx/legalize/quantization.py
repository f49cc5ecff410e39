"""Affine quantization, per tensor or along an axis."""

import ml_dtypes
from tvm import te, tirx
from tvm.ir import Expr

from tvmx.legalize.scalars import cast, is_float, like, wide
from tvmx.legalize.stages import Index, broadcast_read
from tvmx.legalize.table import Op, kernel


@kernel("quantize")
def quantize(op: Op, x: te.Tensor, scale: te.Tensor, zero_point: te.Tensor) -> te.Tensor:
    def value(*at: Expr) -> Expr:
        scaled = cast(x(*at), "float32") / _parameter(op, scale, at, "float32")
        if not is_float(op.dtype):
            scaled = tirx.nearbyint(scaled)
        return _saturate(op, scaled + _parameter(op, zero_point, at, "float32"))

    return te.compute(op.shape, value, name=op.name)


@kernel("dequantize")
def dequantize(op: Op, x: te.Tensor, scale: te.Tensor, zero_point: te.Tensor) -> te.Tensor:
    exact = "float32" if is_float(x.dtype) or is_float(zero_point.dtype) else "int32"

    def value(*at: Expr) -> Expr:
        steps = wide(x(*at)).astype(exact) - _parameter(op, zero_point, at, exact)
        result = steps.astype("float32") * _parameter(op, scale, at, "float32")
        return result if op.dtype == "float32" else _saturate(op, result)

    return te.compute(op.shape, value, name=op.name)


def _parameter(op: Op, parameter: te.Tensor, at: Index, dtype: str) -> Expr:
    along = [at[op.attrs.axis]] * parameter.ndim if at else [0] * parameter.ndim
    return cast(broadcast_read(parameter, along), dtype)


def _saturate(op: Op, value: Expr) -> Expr:
    dtype = str(op.attrs.out_dtype)
    info = ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)
    low, high = like(value, float(info.min)), like(value, float(info.max))
    return cast(tirx.min(tirx.max(value, low), high), op.dtype)
