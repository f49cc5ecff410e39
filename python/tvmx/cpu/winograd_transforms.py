"""The one-dimensional transforms of F(4, 3), at the points 0, 1, -1, 2, -2 and infinity.

All fractions sit in the output transform, which runs least often.
"""

from collections.abc import Sequence

from tvm import ir, tirx

from tvmx.cpu.builder import Builder
from tvmx.cpu.vectors import Lanes
from tvmx.kernel.index import Index, as_expr

OUTPUTS, TAPS, POINTS = 4, 3, 6

_FILTER = ((1, 0, 0), (1, 1, 1), (1, -1, 1), (1, 2, 4), (1, -2, 4), (0, 0, 1))


def transform_input(b: Builder, d: Sequence[ir.Expr]) -> list[ir.Expr]:
    d = [b.let(value) for value in d]
    even, odd = b.let(_times(-4, d[2]) + d[4]), b.let(_times(-4, d[1]) + d[3])
    far_even, far_odd = b.let(d[4] - d[2]), b.let(d[3] - d[1])
    return [
        _times(4, d[0] - d[2]) + far_even,
        even + odd,
        even - odd,
        _times(2, far_odd) + far_even,
        _times(-2, far_odd) + far_even,
        _times(-4, far_odd) + (d[5] - d[3]),
    ]


def filter_row(b: Builder, point: Index, lanes: Lanes) -> list[ir.Expr]:
    """The factors that take a filter's three rows to one of the six points."""
    factors = []
    for tap in range(TAPS):
        factor = tirx.const(_FILTER[0][tap], "float32")
        for other in range(1, POINTS):
            here = tirx.EQ(as_expr(point), as_expr(other))
            factor = tirx.Select(here, tirx.const(_FILTER[other][tap], "float32"), factor)
        factors.append(b.let(lanes.spread(factor)))
    return factors


def transform_filter(b: Builder, row: Sequence[ir.Expr], taps: Sequence[ir.Expr]) -> list[ir.Expr]:
    """One row of six points, from all nine taps."""
    g = [
        b.let(row[2] * taps[x + 2 * TAPS] + (row[1] * taps[x + TAPS] + row[0] * taps[x]))
        for x in range(TAPS)
    ]
    near, far = b.let(g[0] + g[2]), b.let(_times(4, g[2]) + g[0])
    return [g[0], near + g[1], near - g[1], _times(2, g[1]) + far, _times(-2, g[1]) + far, g[2]]


def transform_output(b: Builder, m: Sequence[ir.Expr]) -> list[ir.Expr]:
    even, odd = b.let(_times(-1 / 6, m[1] + m[2])), b.let(_times(-1 / 6, m[1] - m[2]))
    far_even, far_odd = b.let(m[3] + m[4]), b.let(m[3] - m[4])
    outputs = [
        _times(1 / 4, m[0]) + (_times(1 / 24, far_even) + even),
        _times(1 / 12, far_odd) + odd,
        _times(1 / 6, far_even) + even,
        _times(1 / 3, far_odd) + odd + m[5],
    ]
    return [b.let(output) for output in outputs]


def _times(factor: float, vector: ir.Expr) -> ir.Expr:
    return tirx.Mul(vector, Lanes(vector.ty.dtype.lanes).spread(tirx.const(factor, "float32")))
