"""The functions that have vector code, in place of a call of the C library for each lane.

docs/kernels.md states the error bounds.
"""

from tvm import ir, tirx

from tvmx.cpu import double_exponentials, exponentials, trigonometry
from tvmx.cpu.builder import Builder
from tvmx.cpu.float_code import FloatCode
from tvmx.cpu.vectors import Lanes
from tvmx.kernel.stages import dtype_of
from tvmx.legalize.scalars import wide_dtype

_TABLES = {
    "float32": exponentials.FUNCTIONS | trigonometry.FUNCTIONS,
    "float64": double_exponentials.FUNCTIONS,
}
_FUNCTIONS = {
    (f"tirx.{name}", dtype): function
    for dtype, table in _TABLES.items()
    for name, function in table.items()
}


def has_vector_code(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Call) and (expr.op.name, wide_dtype(dtype_of(expr))) in _FUNCTIONS


def emit_function(b: Builder, call: ir.Call, x: ir.Expr, lanes: Lanes) -> ir.Expr:
    """Emit the function that `call` names on `x`, a scalar or a vector."""
    dtype = wide_dtype(dtype_of(call))
    function = _FUNCTIONS[call.op.name, dtype]
    if (call.op.name, dtype) == ("tirx.exp", "float32") and _is_capped(call.args[0]):
        function = exponentials.capped_exp
    result = function(FloatCode(b, lanes, dtype), b.let(x.astype(lanes.of(dtype))))
    return b.let(result).astype(dtype_of(x))


def _is_capped(x: ir.Expr) -> bool:
    is_bounded = isinstance(x, tirx.Min) and isinstance(x.b, tirx.FloatImm)
    return is_bounded and x.b.value <= exponentials.MAX_CAP
