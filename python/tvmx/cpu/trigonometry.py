"""float32 trigonometry as vector code. The coefficients are weighted minimax fits."""

import math

from tvm import ir, tirx

from tvmx.cpu.float_code import FloatCode, Function
from tvmx.cpu.vectors import any_lane

SIN = (-0.166666597, 0.00833306648, -0.000198095862, 2.60574166e-06)
ATAN = (
    *(-0.333331525, 0.199937731, -0.142110556, 0.106660038),
    *(-0.0755221173, 0.0432118289, -0.0163679067, 0.00292068673),
)
ASIN = (0.166667521, 0.0749529749, 0.0454703793, 0.0241794996, 0.0421663374)

# The first is exact when multiplied by a number of half turns in an angle below the limit.
PI_HIGH, PI_LOW, MAX_ANGLE = 3.141592651605606, 1.984187159361081e-09, 2.0**24


def _sine(c: FloatCode, size: ir.Expr, quarter_turns: int) -> ir.Expr:
    """The sine of an angle from 0 to `MAX_ANGLE`, with 0 or 1 quarter turns added."""
    double = FloatCode(c.b, c.lanes, "float64").real
    # size = (n - shift) * pi + rest, in float64 since the rest may be tiny.
    wide, shift = c.let(size.astype(c.lanes.of("float64"))), quarter_turns / 2
    n = c.let((wide * double(1 / math.pi) + double(shift + 0.5)).astype(c.lanes.of("int32")))
    half_turns = c.let(n.astype(wide.ty) - double(shift))
    rest = half_turns * double(-PI_LOW) + c.let(half_turns * double(-PI_HIGH) + wide)
    value = c.odd_polynomial(c.let(rest.astype(size.ty)), SIN)
    return c.let(c.from_bits(c.bits(value) ^ (n << c.integer(31))))


def _periodic(name: str) -> Function:
    """sin, cos or tan. A lane that holds a huge angle takes the C library's value."""

    def function(c: FloatCode, x: ir.Expr) -> ir.Expr:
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


def _atan(c: FloatCode, x: ir.Expr) -> ir.Expr:
    size = c.call("fabs", x)
    is_steep = c.let(size > c.real(1))
    angle = c.odd_polynomial(c.let(tirx.Select(is_steep, tirx.Div(c.real(1), size), size)), ATAN)
    return c.times_sign(tirx.Select(is_steep, c.real(math.pi / 2) - angle, angle), x)


def _small_arcsine(c: FloatCode, x: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """Whether `abs(x)` is over 1/2, and then half its arccosine, or else its arcsine."""
    size = c.call("fabs", x)
    is_large = c.let(size > c.real(0.5))
    root = c.call("sqrt", size * c.real(-0.5) + c.real(0.5))
    return is_large, c.odd_polynomial(c.let(tirx.Select(is_large, root, size)), ASIN)


def _asin(c: FloatCode, x: ir.Expr) -> ir.Expr:
    is_large, angle = _small_arcsine(c, x)
    return c.times_sign(tirx.Select(is_large, angle * c.real(-2) + c.real(math.pi / 2), angle), x)


def _acos(c: FloatCode, x: ir.Expr) -> ir.Expr:
    is_large, angle = _small_arcsine(c, x)
    signed = c.let(c.times_sign(angle, x))
    near_end = signed * c.real(2) + tirx.Select(x < c.real(0), c.real(math.pi), c.real(0))
    return tirx.Select(is_large, near_end, c.real(math.pi / 2) - signed)


FUNCTIONS: dict[str, Function] = {
    **{name: _periodic(name) for name in ("sin", "cos", "tan")},
    "asin": _asin,
    "acos": _acos,
    "atan": _atan,
}
