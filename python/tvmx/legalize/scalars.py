"""Scalar expressions with NumPy's meaning, where TIR's own operators have another."""

import math

import numpy as np
from tvm import tirx
from tvm.ir import Expr

HALF_DTYPES = ("float16", "bfloat16")
INTEGER_DTYPES = tuple(f"{kind}{size}" for kind in ("int", "uint") for size in (8, 16, 32, 64))
FLOAT8_DTYPES = tuple(
    f"float8_{form}"
    for form in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
)
MINIFLOAT_DTYPES = (*FLOAT8_DTYPES, "float4_e2m1fn")
# Any other dtype (a vector, or one that TVM's runtime cannot copy) keeps TVM's lowerings.
DTYPES = frozenset({"bool", "float32", "float64", *HALF_DTYPES, *INTEGER_DTYPES, *MINIFLOAT_DTYPES})


def is_float(dtype: object) -> bool:
    return "float" in str(dtype)


def is_minifloat(dtype: object) -> bool:
    return str(dtype) in MINIFLOAT_DTYPES


def is_signed(dtype: object) -> bool:
    return str(dtype).startswith("int")


def bits(dtype: object) -> int:
    return 8 * np.dtype(str(dtype)).itemsize


def wide_dtype(dtype: object) -> str:
    """Return the dtype in which values of `dtype` are computed."""
    name = str(dtype)
    return "float32" if name in HALF_DTYPES else "uint8" if name == "bool" else name


def sum_dtype(dtype: object) -> str:
    """Return the dtype of a sum that must not wrap: one that is divided or tested afterwards."""
    return wide_dtype(dtype) if is_float(dtype) else "uint64" if dtype == "uint64" else "int64"


def wide(value: Expr) -> Expr:
    return value.astype(wide_dtype(value.ty))


def like(value: Expr, number: float) -> Expr:
    return tirx.const(number, str(value.ty))


def index(number: int) -> Expr:
    return tirx.IntImm("int64", number)


def limits(dtype: object) -> tuple[Expr, Expr]:
    """Return the identities of max and min."""
    name = str(dtype)
    if is_float(name):
        return tirx.const(-math.inf, name), tirx.const(math.inf, name)
    return tirx.min_value(name), tirx.max_value(name)


def is_nan(value: Expr) -> Expr:
    return tirx.isnan(value) if is_float(value.ty) else tirx.const(False, "bool")


def negate(condition: Expr) -> Expr:
    # TIR simplifies `not (a < b)` to `a >= b`, which is wrong for NaN.
    return tirx.Select(condition, tirx.const(False, "bool"), tirx.const(True, "bool"))


def truth(value: Expr) -> Expr:
    if value.ty == "bool":
        return value
    zero = like(wide(value), 0)
    # TIR's `!=` is false for NaN.
    return negate(tirx.EQ(wide(value), zero)) if is_float(value.ty) else tirx.NE(value, zero)


def cast(value: Expr, dtype: str) -> Expr:
    if value.ty == dtype:
        return value
    if dtype == "bool":
        return truth(value)
    if isinstance(value, tirx.IntImm | tirx.FloatImm):  # TIR refuses one that does not fit
        with np.errstate(all="ignore"):
            return tirx.const(np.array(value.value).astype(dtype).item(), dtype)
    # Code generators convert half floats to and from float32 only.
    return wide(value).astype(wide_dtype(dtype)).astype(dtype)


def drop_low_bits(word: Expr, count: int) -> Expr:
    """Shift an unsigned integer right, rounding to nearest and ties to even."""
    is_odd = (word >> like(word, count)) & like(word, 1)
    return (word + like(word, 2 ** (count - 1) - 1) + is_odd) >> like(word, count)


def unsigned(value: Expr) -> Expr:
    """Return an integer in the type where overflow wraps. LLVM assumes signed ones never do."""
    return cast(value, f"uint{bits(value.ty)}")


def average(total: Expr, count: Expr) -> Expr:
    """Divide a sum by its number of terms. With none, that is NaN, or 0 for integers."""
    if not is_float(total.ty):
        return tirx.truncdiv(total, tirx.max(count, 1).astype(total.ty))
    if isinstance(count, tirx.IntImm) and count.value == 0:
        return like(total, math.nan)
    return total / count.astype(total.ty)
