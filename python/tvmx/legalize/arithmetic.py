"""Division, powers and shifts of scalars, defined for every operand as NumPy defines them."""

import functools
import operator

from tvm import tirx
from tvm.ir import Expr

from tvmx.legalize.scalars import bits, cast, index, is_float, is_signed, like, unsigned
from tvmx.legalize.stages import Index, loops

# Up to this exponent, repeated multiplication is as accurate as `pow`.
_LONGEST_PRODUCT = 4


def divide(a: Expr, b: Expr) -> Expr:
    """Integers round towards zero, as in C and ONNX."""
    return a / b if is_float(a.ty) else _quotient(tirx.truncdiv(a, _safe_divisor(b)), b)


def floor_divide(a: Expr, b: Expr) -> Expr:
    if not is_float(a.ty):
        return _quotient(tirx.floordiv(a, _safe_divisor(b)), b)
    # floor(a / b) is one too high when the division rounds up to a whole number.
    rest = tirx.Mod(a, b)
    whole = tirx.nearbyint((a - rest) / b) - _signs_differ(rest, b).astype(a.ty)
    return tirx.Select(tirx.EQ(b, like(b, 0)), a / b, whole)


def mod(a: Expr, b: Expr) -> Expr:
    """The result has the sign of `a`."""
    return tirx.Mod(a, b) if is_float(a.ty) else tirx.truncmod(a, _safe_divisor(b))


def floor_mod(a: Expr, b: Expr) -> Expr:
    """The result has the sign of `b`."""
    if not is_float(a.ty):
        return tirx.floormod(a, _safe_divisor(b))
    rest = tirx.Mod(a, b)
    return tirx.Select(_signs_differ(rest, b), rest + b, rest)


def _signs_differ(rest: Expr, b: Expr) -> Expr:
    return tirx.any(tirx.all(rest < 0, b > 0), tirx.all(rest > 0, b < 0))


def _safe_divisor(b: Expr) -> Expr:
    """Replace 0 and -1, on which the CPU's division traps, by 1."""
    if isinstance(b, tirx.IntImm):
        return like(b, 1) if b.value in (0, -1) else b
    # Tested on the bits: inside `where(b != 0, ...)` TIR would drop a plain `b == 0`, and
    # then still evaluate both sides.
    one = like(b, 1)
    distance = b ^ (b >> like(b, bits(b.ty) - 1)) if is_signed(b.ty) else b | (b >> one)
    return tirx.Select(tirx.EQ(distance, like(b, 0)), one, b)


def _quotient(by_safe_divisor: Expr, b: Expr) -> Expr:
    if isinstance(b, tirx.IntImm) and b.value not in (0, -1):
        return by_safe_divisor
    result = by_safe_divisor
    if is_signed(b.ty):
        result = tirx.Select(tirx.EQ(b, like(b, -1)), negative(result), result)
    return tirx.Select(tirx.EQ(b, like(b, 0)), like(b, 0), result)


def negative(x: Expr) -> Expr:
    if is_float(x.ty):
        return x * like(x, -1)
    # TVM tells LLVM that the sum cannot wrap, as it would for 0.
    word = unsigned(x)
    return tirx.Select(tirx.EQ(x, like(x, 0)), x, (~word + like(word, 1)).astype(x.ty))


def absolute(x: Expr) -> Expr:
    if is_float(x.ty):
        return tirx.abs(x)
    return tirx.Select(x < like(x, 0), negative(x), x) if is_signed(x.ty) else x


def is_short_product(exponent: Expr) -> bool:
    is_known = isinstance(exponent, tirx.IntImm | tirx.FloatImm)
    return is_known and exponent.value in range(1, _LONGEST_PRODUCT + 1)


def power(base: Expr, exponent: Expr) -> Expr:
    """Integers need `integer_power`, unless the power is a short product."""
    if is_short_product(exponent):
        return functools.reduce(operator.mul, [base] * int(exponent.value))
    return tirx.call_intrin(base.ty, "tirx.pow", base, exponent)


def integer_power(out: tirx.Buffer, at: Index, base: Expr, exponent: Expr) -> tirx.Stmt:
    """Square and multiply in `out[at]`, from the exponent's highest bit down."""
    width, result = bits(base.ty), tirx.BufferLoad(out, at)

    def step(n: Expr) -> tirx.Stmt:
        is_set = ((exponent >> (width - 1 - n).astype(base.ty)) & like(base, 1)).astype("bool")
        factor = unsigned(tirx.Select(is_set, base, like(base, 1)))
        return tirx.BufferStore(
            out, (unsigned(result) * unsigned(result) * factor).astype(base.ty), at
        )

    first = like(base, 1)
    if is_signed(base.ty):  # the reciprocal of an integer rounds to 0, unless it is 1 or -1
        is_unit = tirx.any(tirx.EQ(base, like(base, 1)), tirx.EQ(base, like(base, -1)))
        first = tirx.any(exponent >= like(base, 0), is_unit).astype(base.ty)
    return tirx.SeqStmt([tirx.BufferStore(out, first, at), loops([index(width)], step)])


def left_shift(x: Expr, count: Expr) -> Expr:
    return cast(_shift(unsigned(x), count, tirx.LShift, like(unsigned(x), 0)), str(x.ty))


def right_shift(x: Expr, count: Expr) -> Expr:
    sign = x >> like(x, bits(x.ty) - 1) if is_signed(x.ty) else like(x, 0)
    return _shift(x, count, tirx.RShift, sign)


def _shift(x: Expr, count: Expr, node: type, all_shifted_out: Expr) -> Expr:
    top = like(count, bits(x.ty) - 1)
    in_range = tirx.EQ(count & top, count)
    return tirx.Select(in_range, node(x, (count & top).astype(x.ty)), all_shifted_out)
