"""float32 exp, log, sigmoid, tanh and erf as vector code. The coefficients are minimax fits."""

import math
from collections.abc import Sequence

from tvm import ir, tirx

from tvmx.cpu.float_code import FloatCode, Function

LN2_HIGH, LN2_LOW = 0.693359375, -2.12194440e-4  # the first is exact when scaled by an exponent
# Adding it leaves the nearest integer in the low bits.
ROUNDER = 1.5 * 2**23
BIAS = 127  # of an exponent
SUBNORMAL_BITS = 24
MAX_CAP = 64  # on the argument of `capped_exp`, whose larger bias would overflow from 71 on

EXP = (1.0, 0.999999705, 0.499991461, 0.166676401, 0.0418983915, 0.0082902296)
LOG = (
    *(-0.499999916, 0.333339502, -0.250017553, 0.199620718),
    *(-0.16570507, 0.149179765, -0.143075324, 0.0873484836),
)
TANH_TOP = (1.0, 0.133797158, 0.00349403204, 2.05834425e-05, 1.33190229e-08)
TANH_BOTTOM = (1.0, 0.46713031, 0.0258710634, 0.000328308884, 7.76199842e-07)
ERF_TOP = (1.12837915, 0.190407586, 0.0527488744, 0.00376566614, 0.000284884031, 2.05008107e-06)
ERF_BOTTOM = (1.0, 0.50207707, 0.114109577, 0.0149693145, 0.00116254784, 3.80917194e-05)


def _unscaled_exp(c: FloatCode, x: ir.Expr, bias: int, scale: float = 1) -> tuple[ir.Expr, ir.Expr]:
    """Return `scale * exp(x) / 2**n` for the nearest `n`, and a word that ends in `n + bias`."""
    shifted = c.let(x * c.real(math.log2(math.e)) + c.real(ROUNDER + bias))
    n = c.let(shifted - c.real(ROUNDER + bias))
    rest = c.let(n * c.real(-LN2_LOW) + (n * c.real(-LN2_HIGH) + x))
    # In pairs of terms, since the length of the chain bounds the speed more than its work does.
    square = c.let(rest * rest)
    low, middle, high = (
        c.polynomial(rest, (scale * EXP[i], scale * EXP[i + 1])) for i in (0, 2, 4)
    )
    return (high * square + middle) * square + low, c.bits(shifted)


def _exp(c: FloatCode, x: ir.Expr) -> ir.Expr:
    vanishes = c.let(x < c.real(-104.0))
    x = c.let(tirx.Select(x > c.real(89.0), c.real(89.0), x))
    value, word = _unscaled_exp(c, x, 2 * BIAS)
    # Elsewhere, ldexp is a library call for each lane.
    if c.b.cpu.isa.name == "avx512" and c.lanes.count == c.b.cpu.lanes():
        exponent = word - c.bits(c.real(ROUNDER + 2 * BIAS))
        scaled = tirx.call_llvm_pure_intrin(x.ty, "llvm.ldexp", value, exponent)
    else:
        scaled = c.scaled_twice(value, word)
    return tirx.Select(vanishes, c.real(0), scaled)


def capped_exp(c: FloatCode, x: ir.Expr) -> ir.Expr:
    """Up to MAX_CAP, a single power of two can make every subnormal, and 0 at the floor."""
    bias = BIAS + SUBNORMAL_BITS
    floor = c.real(-bias * math.log(2))
    x = c.let(tirx.Select(x < floor, floor, x))
    value, word = _unscaled_exp(c, x, bias, scale=2.0**-SUBNORMAL_BITS)
    return value * c.power_of_two(word)


def _log(c: FloatCode, x: ir.Expr) -> ir.Expr:
    subnormal = c.let(x < c.real(2.0**-126))
    bits = c.let(c.bits(tirx.Select(subnormal, x * c.real(2.0**23), x)))
    # x = 2**n * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    exponent = c.let((bits - c.integer(0x3F3504F3)) >> c.integer(23))
    f = c.let(c.from_bits(bits - (exponent << c.integer(23))) - c.real(1))
    n = c.let(
        exponent.astype(c.lanes.of("float32")) - tirx.Select(subnormal, c.real(23), c.real(0))
    )
    small = (f * f) * c.polynomial(f, LOG) + n * c.real(LN2_LOW)
    finite = n * c.real(LN2_HIGH) + (small + f)
    special = tirx.Select(tirx.EQ(x, c.real(0)), c.real(-math.inf), c.real(math.nan))
    positive = tirx.Select(x < c.real(math.inf), finite, x)
    return tirx.Select(x > c.real(0), positive, special)


def _saturating(top: Sequence[float], bottom: Sequence[float], limit: float) -> Function:
    """An odd function as a ratio of polynomials. It is exactly 1 from `limit` on."""

    def ratio(c: FloatCode, x: ir.Expr) -> ir.Expr:
        x = c.clamp(x, -limit, limit)
        square = c.let(x * x)
        value = c.let(tirx.Div(x * c.polynomial(square, top), c.polynomial(square, bottom)))
        return c.clamp(value, -1.0, 1.0)

    return ratio


def _sigmoid(c: FloatCode, x: ir.Expr) -> ir.Expr:
    """Beside 1, exp need not underflow with care. A result under 5e-39 is 0."""
    value, word = _unscaled_exp(c, c.clamp(tirx.Sub(c.real(0), x), -87.0, 89.0), BIAS)
    return tirx.Div(c.real(1), value * c.power_of_two(word) + c.real(1))


FUNCTIONS: dict[str, Function] = {
    "exp": _exp,
    "log": _log,
    "sigmoid": _sigmoid,
    "tanh": _saturating(TANH_TOP, TANH_BOTTOM, limit=10.0),
    "erf": _saturating(ERF_TOP, ERF_BOTTOM, limit=4.2),
}
