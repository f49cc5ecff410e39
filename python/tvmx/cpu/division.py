"""Divides vectors of integers in float64, since CPUs divide integers one lane at a time."""

from tvm import DataType, ir, tirx

from tvmx.cpu.builder import Builder
from tvmx.cpu.vectors import Lanes, any_lane

DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)


def divide(b: Builder, kind: type, x: ir.Expr, y: ir.Expr, dtype: str, lanes: Lanes) -> ir.Expr:
    """Emit one of the `DIVISIONS`."""
    zero, one = (lanes.spread(tirx.const(n, dtype)) for n in (0, 1))
    x, y = b.let(lanes.filled(x, zero)), b.let(lanes.filled(y, one))
    quotient = b.let(_towards_zero(b, x, y, dtype, lanes))
    rest = b.let(x - quotient * y)
    if kind in (tirx.FloorDiv, tirx.FloorMod) and dtype.startswith("int"):
        is_above = b.let(tirx.And(tirx.NE(rest, zero), (rest ^ y) < zero))
        quotient = quotient - tirx.Select(is_above, one, zero)
        rest = rest + tirx.Select(is_above, y, zero)
    return quotient if kind in (tirx.Div, tirx.FloorDiv) else rest


def _towards_zero(b: Builder, x: ir.Expr, y: ir.Expr, dtype: str, lanes: Lanes) -> ir.Expr:
    def in_floats(word: str) -> ir.Expr:
        """A quotient of 32-bit words is never so near a whole number that it rounds to one."""
        top, bottom = (b.let(v.astype(lanes.of(word))).astype(lanes.of("float64")) for v in (x, y))
        return b.let(tirx.Div(top, bottom).astype(lanes.of(word))).astype(x.ty)

    if DataType(dtype).bits < 64:
        return in_floats("uint32" if dtype == "uint32" else "int32")
    # Below 2**30, even the quotient of the lowest number by -1 fits.
    zero, shift, sign = (lanes.spread(tirx.const(n, dtype)) for n in (0, 30, 63))
    sizes = [v if dtype == "uint64" else v ^ (v >> sign) for v in (x, y)]
    result = b.registers(1, lanes.of(dtype))
    with b.when(any_lane(b, tirx.NE((sizes[0] | sizes[1]) >> shift, zero))):
        b.assign(result, 0, tirx.Div(x, y))
    with b.otherwise():
        b.assign(result, 0, in_floats("int32"))
    return result[0]
