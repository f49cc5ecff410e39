"""float64 exp, sigmoid and tanh as vector code, from the Taylor series of exp."""

import math

from tvm import ir, tirx

from tvmx.cpu.float_code import FloatCode, Function

# The first is exact when scaled by an exponent.
LN2_HIGH, LN2_LOW = 0.6931471806019545, -4.2009150726810846e-11
# Adding it leaves the nearest integer in the low bits.
ROUNDER = 1.5 * 2**52
BIAS = 1023  # of an exponent
SERIES = [1 / math.factorial(power) for power in range(2, 14)]


def _unscaled_expm1(c: FloatCode, x: ir.Expr, bias: int) -> tuple[ir.Expr, ir.Expr]:
    """Return `exp(x) / 2**n - 1` for the nearest `n`, and a word whose low bits are `n + bias`."""
    shifted = c.let(x * c.real(math.log2(math.e)) + c.real(ROUNDER + bias))
    n = c.let(shifted - c.real(ROUNDER + bias))
    rest = c.let(n * c.real(-LN2_LOW) + c.let(n * c.real(-LN2_HIGH) + x))
    square = c.let(rest * rest)
    even, odd = (c.polynomial(square, SERIES[first::2]) for first in (0, 1))
    return c.let((odd * rest + even) * square + rest), c.bits(shifted)


def _exp(c: FloatCode, x: ir.Expr) -> ir.Expr:
    vanishes = c.let(x < c.real(-746.0))
    excess, word = _unscaled_expm1(
        c, c.let(tirx.Select(x > c.real(710.0), c.real(710.0), x)), 2 * BIAS
    )
    return tirx.Select(vanishes, c.real(0), c.scaled_twice(c.let(excess + c.real(1)), word))


def _sigmoid(c: FloatCode, x: ir.Expr) -> ir.Expr:
    return tirx.Div(c.real(1), c.real(1) + _exp(c, c.let(tirx.Sub(c.real(0), x))))


def _tanh(c: FloatCode, x: ir.Expr) -> ir.Expr:
    excess, word = _unscaled_expm1(c, c.clamp(c.call("fabs", x) * c.real(2), 0.0, 40.0), BIAS)
    scale = c.let(c.power_of_two(word))
    expm1 = c.let(excess * scale + c.let(scale - c.real(1)))
    return c.times_sign(tirx.Div(expm1, expm1 + c.real(2)), x)


FUNCTIONS: dict[str, Function] = {"exp": _exp, "sigmoid": _sigmoid, "tanh": _tanh}
