"""Converters of the ops that take or give shapes, which may hold symbols."""

import math
from typing import Any

import numpy as np
from onnx import numpy_helper
from tvm import ir, relax, tirx
from tvm.relax import op

from tvmx.frontend.onnx import stock
from tvmx.frontend.onnx.node import Node
from tvmx.frontend.onnx.values import (
    Symbolic,
    Value,
    as_tensor,
    dtype_of,
    elements_of,
    extents_of,
    from_elements,
    is_never_negative,
)
from tvmx.kernel.index import greatest
from tvmx.transform.rewriter import as_constant

_NO_END = 2**31 - 1  # exporters write this or more for "to the end"


def shape(node: Node) -> list[Value]:
    return [from_elements(extents_of(node.input(0))[node.attr("start") : node.attr("end")])]


def size(node: Node) -> list[Value]:
    return [from_elements(math.prod(extents_of(node.input(0))))]


def reshape(node: Node) -> list[Value]:
    x = node.tensor(0)
    wanted = list(node.attr("shape")) if node.opset < 5 else node.integers(1)
    if wanted is None:
        return [op.reshape(x, relax.ShapeExpr(_as_symbols(node, _resolved_at_run_time(node))))]
    old = extents_of(x)
    if not node.attr("allowzero"):
        wanted = [old[axis] if _is(n, 0) else n for axis, n in enumerate(wanted)]
    known = [n for n in wanted if not _is(n, -1)]
    if len(known) < len(wanted):
        rest = _quotient(old, known)
        wanted = [rest if _is(n, -1) else n for n in wanted]
    return [op.reshape(x, relax.ShapeExpr(wanted))]


def expand(node: Node) -> list[Value]:
    x, wanted = node.tensor(0), _sizes(node, 1)
    old = extents_of(x)
    rank = max(len(old), len(wanted))
    pairs = zip(*([1] * (rank - len(sizes)) + sizes for sizes in (old, wanted)), strict=True)
    return [op.broadcast_to(x, relax.ShapeExpr([_broadcast(*pair) for pair in pairs]))]


def constant_of_shape(node: Node) -> list[Value]:
    given = node.attr("value")
    value = np.float32(0) if given is None else numpy_helper.to_array(given).flat[0]
    sizes = _sizes(node, 0)
    if all(isinstance(n, int) for n in sizes) and len(sizes) <= 1:
        return [as_constant(np.full(sizes, value))]
    return [op.broadcast_to(as_constant(np.asarray(value)), relax.ShapeExpr(sizes))]


def range_(node: Node) -> list[Value]:
    bounds = [node.integers(index) for index in range(3)]
    if any(isinstance(value, Symbolic) for value in node.inputs) and all(bounds):
        start, end, step = (bound[0] for bound in bounds if bound)
        if isinstance(step, int) and step > 0:
            count = (end - start + step - 1) // step if step > 1 else end - start
            count = count if is_never_negative(count) else tirx.max(count, 0)
            dtype = dtype_of(node.input(0))
            steps = op.arange(0, count, 1, dtype)
            steps = steps if step == 1 else steps * node.tensor(2)
            return [steps if _is(start, 0) else steps + node.tensor(0)]
    return stock.convert(node)


def slice_(node: Node) -> list[Value]:
    x = node.tensor(0)
    if node.opset < 10:
        starts, ends, axes, steps = (node.attr(n) for n in ("starts", "ends", "axes", "steps"))
    elif any(value is not None and elements_of(value) is None for value in node.inputs[1:]):
        return stock.convert(node)
    else:
        starts, ends, axes, steps = map(node.integers, range(1, 5))
    axes = [axis % x.ty.ndim for axis in axes or range(len(starts))]
    steps, old = steps or [1] * len(axes), extents_of(x)
    starts, ends, promised = list(map(_tamed, starts)), list(map(_tamed, ends)), {}
    for i, (axis, start, end, step) in enumerate(zip(axes, starts, ends, steps, strict=True)):
        if isinstance(step, int) and step < 0 and isinstance(start, int) and start < -1:
            starts[i] = greatest(start, 0 - old[axis])  # ONNX moves it onto the first element
        elif _is(step, 1) and isinstance(old[axis], int) and isinstance(end, ir.Expr):
            if is_never_negative(end) and (isinstance(start, ir.Expr) or start >= 0):
                promised[axis] = end - start
        elif isinstance(old[axis], ir.Expr) and _is(end, _NO_END):
            ends[i] = old[axis]
    result = node.emit(op.strided_slice(x, axes, starts, ends, list(steps)))
    if not promised:
        return [result]
    # A table cut to a dynamic length must be known to have that length, for the ops that follow.
    # If the table is too short, the call fails.
    extents = [promised.get(axis, n) for axis, n in enumerate(extents_of(result))]
    return [node.builder.match_cast(result, relax.TensorType(extents, dtype_of(x)))]


def _sizes(node: Node, index: int) -> list[Any]:
    """Return a shape input's sizes, as new symbols if only a run can tell them."""
    known = node.integers(index)
    return _as_symbols(node, node.tensor(index)) if known is None else known


def _as_symbols(node: Node, sizes: ir.Expr) -> list[Any]:
    (rank,) = extents_of(sizes)
    symbols = [tirx.Var("size", "int64") for _ in range(rank)]
    node.builder.match_cast(op.tensor_to_shape(sizes), relax.ShapeType(symbols))
    return symbols


def _resolved_at_run_time(node: Node) -> ir.Expr:
    """Return Reshape's new shape, with each 0 and -1 replaced by the size that it stands for."""

    def tensor(elements: Any) -> ir.Expr:
        return as_tensor(from_elements(elements), node.builder)

    old, sizes = extents_of(node.input(0)), node.tensor(1)
    (rank,) = extents_of(sizes)
    if not node.attr("allowzero"):
        sizes = op.where(op.equal(sizes, tensor(0)), tensor([*old, *[0] * rank][:rank]), sizes)
    rest = tensor(math.prod(old)) / op.maximum(op.abs(op.prod(sizes)), tensor(1))
    return node.emit(op.where(op.equal(sizes, tensor(-1)), rest, sizes))


def _tamed(bound: Any) -> Any:
    """The extremes of int64 would overflow in the arithmetic on a dynamic extent."""
    return max(-_NO_END, min(bound, _NO_END)) if isinstance(bound, int) else bound


def _is(size: Any, number: int) -> bool:
    return isinstance(size, int) and size == number


def _same(a: Any, b: Any) -> bool:
    return _is(a, b) if isinstance(b, int) else isinstance(a, ir.Expr) and a.same_as(b)


def _broadcast(old: Any, wanted: Any) -> Any:
    if _is(wanted, 1) or _same(old, wanted) or (isinstance(old, int) and old != 1):
        return old
    if _is(old, 1) or isinstance(wanted, int):
        return wanted
    return tirx.Select(tirx.EQ(wanted, tirx.const(1, "int64")), old, wanted)


def _quotient(factors: list[Any], divisors: list[Any]) -> Any:
    """Divide one product by another, first cancelling what they share."""
    factors, left = list(factors), []
    for divisor in divisors:
        place = next((i for i, factor in enumerate(factors) if _same(factor, divisor)), None)
        if place is None:
            left.append(divisor)
        else:
            del factors[place]
    return math.prod(factors) // math.prod(left)
