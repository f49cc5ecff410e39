"""Conversions between float32 and the floats of 8 and 4 bits, equal to those of ml_dtypes.

TVM's own treat every float8 code as an ordinary number, so they lose NaN, infinity and
subnormals. For float4 it has none on a CPU.
"""

import math

import ml_dtypes
import numpy as np
from tvm import te, tirx
from tvm.ir import Expr

from tvmx.legalize.scalars import cast, drop_low_bits, like
from tvmx.legalize.stages import flatten_index, loops, product, statement_stage

_MANTISSA_BITS = 23
_BIAS = 127


def decoded(x: te.Tensor) -> te.Tensor:
    """Return a stage that holds `x` as float32."""
    form = _Format(x.dtype)
    if form.bits == 8:
        return te.compute(
            x.shape, lambda *i: form.decode(tirx.reinterpret("uint8", x(*i))), "decode"
        )

    def unpack(out: tirx.Buffer, packed: tirx.Buffer) -> tirx.Stmt:
        pairs = tirx.decl_buffer([(product(x.shape) + 1) // 2], "uint8", "pairs", layout=None)

        def element(*at: Expr) -> tirx.Stmt:
            place = flatten_index(at, x.shape)
            shift = (4 - place % 2 * 4).astype("uint8")  # the first of a pair is the high half
            code = (tirx.BufferLoad(pairs, [place // 2]) >> shift) & like(shift, 0xF)
            return tirx.BufferStore(out, form.decode(code), at)

        view = tirx.DeclBuffer(pairs, data=tirx.buffer_data(packed))
        return tirx.SeqStmt([view, loops(x.shape, element)])

    return statement_stage(x.shape, "float32", [x], unpack, "decode")


def encoded(x: te.Tensor, dtype: str) -> te.Tensor:
    """Return a stage that holds `x`, rounded to nearest."""
    form = _Format(dtype)
    if form.bits < 8:
        raise TypeError(f"TVM's runtime cannot allocate a tensor of {dtype}")
    return te.compute(x.shape, lambda *i: tirx.reinterpret(dtype, form.encode(x(*i))), "encode")


class _Format:
    def __init__(self, dtype: object) -> None:
        self._dtype = np.dtype(str(dtype))
        info = ml_dtypes.finfo(self._dtype)
        self.bits = info.bits
        self._is_signed = float(info.min) < 0
        self._dropped_bits = _MANTISSA_BITS - info.nmant
        # What separates a shifted float32 from the code of the same number.
        self._offset = _word((_BIAS << info.nmant) - self._code(1.0).value)
        self._largest = self._code(float(info.max))
        self._step = float(info.smallest_subnormal)
        # The format that is only an exponent has no subnormals, but its code 0 is one in float32.
        self._smallest_normal = float(info.smallest_normal) if self._is_signed else 2 * self._step

    def _rounded(self, number: float) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.array(number).astype(self._dtype)

    def _code(self, number: float) -> Expr:
        return _word(int(self._rounded(number).view("uint8")))

    def decode(self, byte: Expr) -> Expr:
        code = byte.astype("uint32")
        size = code & _word(2 ** (self.bits - self._is_signed) - 1)
        normal = tirx.reinterpret("float32", (size + self._offset) << _word(self._dropped_bits))
        tiny = like(normal, self._step) * (size.astype("float32") if self._is_signed else 1)
        result = tirx.Select(size < self._code(self._smallest_normal), tiny, normal)
        if np.isnan(self._rounded(math.nan)):
            is_nan = tirx.any(size > self._largest, tirx.EQ(code, self._code(math.nan)))
            result = tirx.Select(is_nan, like(result, math.nan), result)
        if np.isinf(self._rounded(math.inf)):
            is_infinite = tirx.EQ(size, self._code(math.inf))
            result = tirx.Select(is_infinite, like(result, math.inf), result)
        sign = (code ^ size) << _word(32 - self.bits)
        return tirx.reinterpret("float32", tirx.reinterpret("uint32", result) | sign)

    def encode(self, value: Expr) -> Expr:
        """What is too large becomes infinity, or NaN in a format that has none."""
        value = cast(value, "float32")
        word = tirx.reinterpret("uint32", value)
        size = word & _word(0x7FFFFFFF)
        if self._is_signed:
            tiny = tirx.nearbyint(tirx.abs(value) * like(value, 1 / self._step)).astype("uint32")
            normal = drop_low_bits(size, self._dropped_bits) - self._offset
            code = tirx.Select(tirx.abs(value) < like(value, self._smallest_normal), tiny, normal)
            is_number = size <= _word(0x7F800000)
        else:
            code = (size + _word(1 << _MANTISSA_BITS - 1)) >> _word(_MANTISSA_BITS)
            code = tirx.Select(value <= like(value, self._step), _word(0), code)
            is_number = value > like(value, 0)
        code = tirx.Select(code > self._largest, self._code(math.inf), code)
        code = tirx.Select(is_number, code, self._code(math.nan))
        signed = code | ((word ^ size) >> _word(32 - self.bits))
        if self._code(-0.0).value == 0:  # the code of -0 stands for NaN
            signed = tirx.Select(tirx.EQ(code, _word(0)), code, signed)
        return signed.astype("uint8")


def _word(number: int) -> Expr:
    return tirx.const(number, "uint32")
