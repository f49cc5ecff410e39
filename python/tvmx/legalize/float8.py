"""Conversions between float32 and the float8 formats, on the bits, equal to those of ml_dtypes.

TVM's own treat every code as an ordinary number, so they lose NaN, infinity and subnormals.
"""

import math

import ml_dtypes
import numpy as np
from tvm import tirx
from tvm.ir import Expr

from tvmx.legalize.scalars import cast, drop_low_bits, like

_MANTISSA_BITS = 23
_BIAS = 127


class _Format:
    def __init__(self, dtype: object) -> None:
        self._dtype = np.dtype(str(dtype))
        info = ml_dtypes.finfo(self._dtype)
        self.signed = float(info.min) < 0
        self.dropped_bits = _MANTISSA_BITS - info.nmant
        # What separates a shifted float32 from the code of the same number.
        self.offset = (_BIAS << info.nmant) - self.code(1.0)
        self.largest = self.code(float(info.max))
        self.step = float(info.smallest_subnormal)
        # The format that is only an exponent has no subnormals, but its code 0 is one in float32.
        self.smallest_normal = float(info.smallest_normal) if self.signed else 2 * self.step

    def code(self, number: float) -> int:
        with np.errstate(all="ignore"):
            return int(np.array(number).astype(self._dtype).view("uint8"))


def decode(value: Expr) -> Expr:
    form = _Format(value.ty)
    code = tirx.reinterpret("uint8", value).astype("uint32")
    size = code & _word(0x7F) if form.signed else code
    normal = tirx.reinterpret("float32", (size + _word(form.offset)) << _word(form.dropped_bits))
    tiny = like(normal, form.step) * (size.astype("float32") if form.signed else 1)
    result = tirx.Select(size < _word(form.code(form.smallest_normal)), tiny, normal)
    is_nan = tirx.any(size > _word(form.largest), tirx.EQ(code, _word(form.code(math.nan))))
    result = tirx.Select(is_nan, like(result, math.nan), result)
    if form.code(math.inf) != form.code(math.nan):
        is_infinite = tirx.EQ(size, _word(form.code(math.inf)))
        result = tirx.Select(is_infinite, like(result, math.inf), result)
    sign = (code ^ size) << _word(24)
    return tirx.reinterpret("float32", tirx.reinterpret("uint32", result) | sign)


def encode(value: Expr, dtype: str) -> Expr:
    """Round to nearest. What is too large becomes infinity, or NaN in a format that has none."""
    form = _Format(dtype)
    value = cast(value, "float32")
    word = tirx.reinterpret("uint32", value)
    size = word & _word(0x7FFFFFFF)
    if form.signed:
        tiny = tirx.nearbyint(tirx.abs(value) * like(value, 1 / form.step)).astype("uint32")
        normal = drop_low_bits(size, form.dropped_bits) - _word(form.offset)
        code = tirx.Select(tirx.abs(value) < like(value, form.smallest_normal), tiny, normal)
        is_number = size <= _word(0x7F800000)
    else:
        code = (size + _word(1 << _MANTISSA_BITS - 1)) >> _word(_MANTISSA_BITS)
        code = tirx.Select(value <= like(value, form.step), _word(0), code)
        is_number = value > like(value, 0)
    code = tirx.Select(code > _word(form.largest), _word(form.code(math.inf)), code)
    code = tirx.Select(is_number, code, _word(form.code(math.nan)))
    signed = code | ((word ^ size) >> _word(24))
    if form.code(-0.0) == 0:  # the code of -0 stands for NaN
        signed = tirx.Select(tirx.EQ(code, _word(0)), code, signed)
    return tirx.reinterpret(dtype, signed.astype("uint8"))


def _word(number: int) -> Expr:
    return tirx.const(number, "uint32")
