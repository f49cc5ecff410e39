"""Rewrites the calls whose type TVM infers wrongly."""

from tvm import relax, sym, tirx
from tvm.ir import Call, Expr

from tvmx.legalize.movement import slice_bound
from tvmx.legalize.scalars import index
from tvmx.legalize.stages import may_be_negative, static
from tvmx.legalize.table import is_tensor, knows_result_shape, short_name

_ARITHMETIC = ("add", "subtract", "multiply", "divide", "maximum", "minimum")


def with_right_type(call: Call) -> Expr:
    """Return the call, or an equal one whose inferred type is true.

    TVM gives a negative length to a range that ends before it starts, and too long a one to a
    range of integers that counts down. For a bool times a number it infers bool, but computes
    the number.
    """
    if call.op.name == "relax.arange":
        return _arange(call)
    if call.op.name == "relax.strided_slice" and knows_result_shape(call):
        return _slice(call)
    if short_name(call) in _ARITHMETIC and all(map(is_tensor, call.args)):
        left, right = call.args
        if left.ty.dtype == "bool" and right.ty.dtype not in ("bool", None):
            return Call(call.op, [relax.op.astype(left, right.ty.dtype), right])
    return call


def _arange(call: Call) -> Expr:
    start, end, step = call.args
    if not all(arg.ty.dtype.startswith("int") for arg in call.args) or not static(step):
        return call
    if int(step) > 0 and not may_be_negative(call.ty.shape[0]):
        return call
    span = end - start if int(step) > 0 else start - end
    count = sym.Analyzer().simplify(tirx.max(tirx.ceildiv(span, abs(int(step))), 0))
    offsets = relax.op.arange(0, count, 1, "int64") * relax.const(int(step), "int64")
    first = relax.op.arange(start, start + 1, 1, "int64")
    return relax.op.astype(first + offsets, call.attrs.dtype)


def _slice(call: Call) -> Expr:
    x, axes, begins, _, *strides = call.args
    axes = [int(axis) for axis in axes.fields]
    if call.attrs.assume_inbound or not any(may_be_negative(call.ty.shape[a]) for a in axes):
        return call
    steps = list(strides[0].fields) if strides else [index(1)] * len(axes)
    if None in map(static, steps):
        return call
    # Forwards only, since the length of a backward slice that is assumed in bounds is wrong too.
    starts, ends = [], []
    for axis, begin, step in zip(axes, begins.fields, steps, strict=True):
        first, count = slice_bound(begin, x.ty.shape[axis], step), tirx.max(call.ty.shape[axis], 0)
        span = tirx.max((count - 1) * abs(int(step)) + 1, 0)
        starts.append(first if int(step) > 0 else first + 1 - span)
        ends.append(starts[-1] + span)
    strides = [abs(int(step)) for step in steps]
    result = relax.op.strided_slice(x, axes, starts, ends, strides, assume_inbound=True)
    for axis, step in zip(axes, steps, strict=True):
        result = relax.op.flip(result, axis) if int(step) < 0 else result
    return result
