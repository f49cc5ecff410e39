"""The arithmetic that vector versions of functions such as exp are written in."""

from collections.abc import Callable, Sequence

import numpy as np
from tvm import DataType, ir, tirx

from tvmx.cpu.builder import Builder
from tvmx.cpu.vectors import Lanes


class FloatCode:
    """Vectors of one float type, and of integers of its size."""

    def __init__(self, b: Builder, lanes: Lanes, dtype: str) -> None:
        self.b, self.let, self.lanes = b, b.let, lanes
        self._dtype, self._width = dtype, DataType(dtype).bits

    def real(self, value: float) -> ir.Expr:
        return self.lanes.spread(tirx.const(value, self._dtype))

    def integer(self, value: int) -> ir.Expr:
        return self.lanes.spread(tirx.const(value, f"int{self._width}"))

    def bits(self, real: ir.Expr) -> ir.Expr:
        return tirx.reinterpret(self.lanes.of(f"int{self._width}"), real)

    def from_bits(self, bits: ir.Expr) -> ir.Expr:
        return tirx.reinterpret(self.lanes.of(self._dtype), bits)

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
        return self.from_bits(
            self.bits(value) ^ (self.bits(source) & self.integer(-(2 ** (self._width - 1))))
        )

    def power_of_two(self, word: ir.Expr) -> ir.Expr:
        """The power whose exponent, with its bias, is in the low bits of a word."""
        return self.from_bits(word << self.integer(np.finfo(self._dtype).nmant))

    def scaled_twice(self, value: ir.Expr, word: ir.Expr) -> ir.Expr:
        """Scale by an exponent with two biases, in two steps, for the ends of the range."""
        half = self.let(word >> self.integer(1))
        return value * self.power_of_two(half) * self.power_of_two(word - half)

    def clamp(self, x: ir.Expr, low: float, high: float) -> ir.Var:
        """NaN passes through."""
        x = self.let(tirx.Select(x < self.real(low), self.real(low), x))
        return self.let(tirx.Select(x > self.real(high), self.real(high), x))


Function = Callable[[FloatCode, ir.Expr], ir.Expr]
