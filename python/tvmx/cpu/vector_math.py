"""float32 functions such as exp and sin as vector code, in place of scalar libm calls.

The coefficients are weighted minimax fits. docs/kernels.md states the error bounds.
"""

import math
from collections.abc import Callable, Sequence

from tvm import ir, tirx

from tvmx.cpu.builder import Builder
from tvmx.cpu.vectors import Lanes, any_lane
from tvmx.kernel.stages import dtype_of

LN2_HIGH, LN2_LOW = 0.693359375, -2.12194440e-4  # the first is exact when scaled by an exponent
# Adding it leaves the nearest integer in the low bits, with the biases of two exponents.
ROUNDER = 1.5 * 2**23 + 2 * 127

EXP = (1.0, 0.999999705, 0.499991461, 0.166676401, 0.0418983915, 0.0082902296)
LOG = (
    *(-0.499999916, 0.333339502, -0.250017553, 0.199620718),
    *(-0.16570507, 0.149179765, -0.143075324, 0.0873484836),
)
TANH_TOP = (1.0, 0.133797158, 0.00349403204, 2.05834425e-05, 1.33190229e-08)
TANH_BOTTOM = (1.0, 0.46713031, 0.0258710634, 0.000328308884, 7.76199842e-07)
ERF_TOP = (1.12837915, 0.190407586, 0.0527488744, 0.00376566614, 0.000284884031, 2.05008107e-06)
ERF_BOTTOM = (1.0, 0.50207707, 0.114109577, 0.0149693145, 0.00116254784, 3.80917194e-05)
SIN = (-0.166666597, 0.00833306648, -0.000198095862, 2.60574166e-06)
ATAN = (
    *(-0.333331525, 0.199937731, -0.142110556, 0.106660038),
    *(-0.0755221173, 0.0432118289, -0.0163679067, 0.00292068673),
)
ASIN = (0.166667521, 0.0749529749, 0.0454703793, 0.0241794996, 0.0421663374)

# The first is exact when multiplied by a number of half turns in an angle below the limit.
PI_HIGH, PI_LOW, MAX_ANGLE = 3.141592651605606, 1.984187159361081e-09, 2.0**24


class _Code:
    """Float32 and int32 vector arithmetic."""

    def __init__(self, b: Builder, lanes: Lanes) -> None:
        self.b, self.let, self.lanes = b, b.let, lanes
        # Elsewhere, ldexp is a library call for each lane.
        self.has_scale = b.cpu.isa.name == "avx512" and lanes.count == b.cpu.lanes()

    def real(self, value: float) -> ir.Expr:
        return self.lanes.spread(tirx.const(value, "float32"))

    def integer(self, value: int) -> ir.Expr:
        return self.lanes.spread(tirx.const(value, "int32"))

    def bits(self, real: ir.Expr) -> ir.Expr:
        return tirx.reinterpret(self.lanes.of("int32"), real)

    def from_bits(self, bits: ir.Expr) -> ir.Expr:
        return tirx.reinterpret(self.lanes.of("float32"), bits)

    def polynomial(self, x: ir.Expr, coefficients: Sequence[float]) -> ir.Expr:
        result = self.real(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result * x + self.real(coefficient)
        return result

    def odd_polynomial(self, x: ir.Expr, coefficients: Sequence[float]) -> ir.Var:
        """`x + x**3 * polynomial(x**2)`"""
        square = self.let(x * x)
        return self.let((x * square) * self.polynomial(square, coefficients) + x)

    def call(self, name: str, x: ir.Expr) -> ir.Var:
        return self.let(tirx.call_intrin(x.ty, f"tirx.{name}", x))

    def times_sign(self, value: ir.Expr, source: ir.Expr) -> ir.Expr:
        return self.from_bits(self.bits(value) ^ (self.bits(source) & self.integer(-(2**31))))

    def clamp(self, x: ir.Expr, low: float, high: float) -> ir.Var:
        """NaN passes through."""
        x = self.let(tirx.Select(x < self.real(low), self.real(low), x))
        return self.let(tirx.Select(x > self.real(high), self.real(high), x))


def _exp(c: _Code, x: ir.Expr) -> ir.Expr:
    vanishes = c.let(x < c.real(-104.0))
    x = c.let(tirx.Select(x > c.real(89.0), c.real(89.0), x))
    # x = n * log(2) + rest
    shifted = c.let(x * c.real(math.log2(math.e)) + c.real(ROUNDER))
    n = c.let(shifted - c.real(ROUNDER))
    rest = c.let(n * c.real(-LN2_LOW) + (n * c.real(-LN2_HIGH) + x))
    # In pairs of terms, since the length of the chain bounds the speed more than its work does.
    square = c.let(rest * rest)
    low, middle, high = (c.polynomial(rest, EXP[i : i + 2]) for i in (0, 2, 4))
    value = (high * square + middle) * square + low
    if c.has_scale:
        exponent = c.bits(shifted) - c.bits(c.real(ROUNDER))
        scaled = tirx.call_llvm_pure_intrin(x.ty, "llvm.ldexp", value, exponent)
    else:
        # 2**n in two factors, so that the ends of the range overflow and underflow as they should.
        whole = c.let(c.bits(shifted) << c.integer(23))
        half = c.let((c.bits(shifted) >> c.integer(1)) << c.integer(23))
        scaled = value * c.from_bits(half) * c.from_bits(whole - half)
    return tirx.Select(vanishes, c.real(0), scaled)


def _log(c: _Code, x: ir.Expr) -> ir.Expr:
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


def _saturating(
    top: Sequence[float], bottom: Sequence[float], limit: float
) -> Callable[[_Code, ir.Expr], ir.Expr]:
    """An odd function as a ratio of polynomials. It is exactly 1 from `limit` on."""

    def ratio(c: _Code, x: ir.Expr) -> ir.Expr:
        x = c.clamp(x, -limit, limit)
        square = c.let(x * x)
        value = c.let(tirx.Div(x * c.polynomial(square, top), c.polynomial(square, bottom)))
        return c.clamp(value, -1.0, 1.0)

    return ratio


def _sigmoid(c: _Code, x: ir.Expr) -> ir.Expr:
    return tirx.Div(c.real(1), c.real(1) + _exp(c, c.let(tirx.Sub(c.real(0), x))))


def _sine(c: _Code, size: ir.Expr, quarter_turns: int) -> ir.Expr:
    """The sine of an angle from 0 to `MAX_ANGLE`, with 0 or 1 quarter turns added."""

    def double(value: float) -> ir.Expr:
        return c.lanes.spread(tirx.const(value, "float64"))

    # size = (n - shift) * pi + rest, in float64 since the rest may be tiny.
    wide, shift = c.let(size.astype(c.lanes.of("float64"))), quarter_turns / 2
    n = c.let((wide * double(1 / math.pi) + double(shift + 0.5)).astype(c.lanes.of("int32")))
    half_turns = c.let(n.astype(wide.ty) - double(shift))
    rest = half_turns * double(-PI_LOW) + c.let(half_turns * double(-PI_HIGH) + wide)
    value = c.odd_polynomial(c.let(rest.astype(size.ty)), SIN)
    return c.let(c.from_bits(c.bits(value) ^ (n << c.integer(31))))


def _periodic(name: str) -> Callable[[_Code, ir.Expr], ir.Expr]:
    """sin, cos or tan. A lane that holds a huge angle takes the C library's value."""

    def function(c: _Code, x: ir.Expr) -> ir.Expr:
        size = c.call("fabs", c.lanes.filled(x, c.real(0)))
        is_plain = c.let(size < c.real(MAX_ANGLE))
        angle = c.let(tirx.Select(is_plain, size, c.real(0)))
        value = _sine(c, angle, 1) if name == "cos" else c.times_sign(_sine(c, angle, 0), x)
        result = c.b.registers(1, c.lanes.of("float32"))
        c.b.assign(result, 0, tirx.Div(value, _sine(c, angle, 1)) if name == "tan" else value)
        with c.b.when(any_lane(c.b, tirx.Not(is_plain))):
            exact = tirx.call_llvm_pure_intrin(x.ty, f"llvm.{name}", x)
            c.b.assign(result, 0, tirx.Select(is_plain, result[0], exact))
        return result[0]

    return function


def _atan(c: _Code, x: ir.Expr) -> ir.Expr:
    size = c.call("fabs", x)
    is_steep = c.let(size > c.real(1))
    angle = c.odd_polynomial(c.let(tirx.Select(is_steep, tirx.Div(c.real(1), size), size)), ATAN)
    return c.times_sign(tirx.Select(is_steep, c.real(math.pi / 2) - angle, angle), x)


def _small_arcsine(c: _Code, x: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """Whether `abs(x)` is over 1/2, and then half its arccosine, or else its arcsine."""
    size = c.call("fabs", x)
    is_large = c.let(size > c.real(0.5))
    root = c.call("sqrt", size * c.real(-0.5) + c.real(0.5))
    return is_large, c.odd_polynomial(c.let(tirx.Select(is_large, root, size)), ASIN)


def _asin(c: _Code, x: ir.Expr) -> ir.Expr:
    is_large, angle = _small_arcsine(c, x)
    return c.times_sign(tirx.Select(is_large, angle * c.real(-2) + c.real(math.pi / 2), angle), x)


def _acos(c: _Code, x: ir.Expr) -> ir.Expr:
    is_large, angle = _small_arcsine(c, x)
    signed = c.let(c.times_sign(angle, x))
    near_end = signed * c.real(2) + tirx.Select(x < c.real(0), c.real(math.pi), c.real(0))
    return tirx.Select(is_large, near_end, c.real(math.pi / 2) - signed)


_FUNCTIONS = {
    **{f"tirx.{name}": _periodic(name) for name in ("sin", "cos", "tan")},
    "tirx.asin": _asin,
    "tirx.acos": _acos,
    "tirx.atan": _atan,
    "tirx.exp": _exp,
    "tirx.log": _log,
    "tirx.sigmoid": _sigmoid,
    "tirx.tanh": _saturating(TANH_TOP, TANH_BOTTOM, limit=10.0),
    "tirx.erf": _saturating(ERF_TOP, ERF_BOTTOM, limit=4.2),
}


def has_vector_code(expr: ir.Expr) -> bool:
    is_known = isinstance(expr, ir.Call) and expr.op.name in _FUNCTIONS
    return is_known and dtype_of(expr) in ("bfloat16", "float16", "float32")


def emit_function(b: Builder, call: ir.Call, x: ir.Expr, lanes: Lanes) -> ir.Expr:
    """Emit the function that `call` names on `x`, a scalar or a vector."""
    c = _Code(b, lanes)
    result = _FUNCTIONS[call.op.name](c, b.let(x.astype(c.lanes.of("float32"))))
    return b.let(result).astype(dtype_of(x))
