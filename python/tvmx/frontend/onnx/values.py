"""The values of an ONNX graph, and the arithmetic on shapes that is done while importing it.

Exporters spell a shape as tensors: Shape, Gather, Concat and so on. Worked out here, with symbols
for dynamic sizes, those become the shape expressions that Relax reasons about.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from onnx import helper
from tvm import ir, relax, tirx

from tvmx.transform.rewriter import as_constant, is_constant

_MOST_ELEMENTS = 64  # larger constants are left to the compiler's own folding
_INTEGERS = ("int64", "int32", "bool")


@dataclass(frozen=True)
class Symbolic:
    """A small integer tensor whose elements are ints and int64 expressions."""

    elements: np.ndarray
    dtype: str


Value: TypeAlias = ir.Expr | Symbolic


class _UndecidedError(Exception):
    """A result depends on what the symbols turn out to be."""


def dtype_of(value: Value) -> str:
    return value.dtype if isinstance(value, Symbolic) else str(value.ty.dtype)


def extents_of(value: Value) -> list[Any]:
    if isinstance(value, Symbolic):
        return list(value.elements.shape)
    return [_plain(extent) for extent in value.ty.shape.values]


def elements_of(value: Value | None) -> np.ndarray | None:
    """Return the elements of a small integer tensor as objects, if they are known."""
    if isinstance(value, Symbolic):
        return value.elements
    if value is None or not is_constant(value) or dtype_of(value) not in _INTEGERS:
        return None
    return value.value.numpy().astype(object) if value.value.numel() <= _MOST_ELEMENTS else None


def from_elements(elements: Any, dtype: str = "int64") -> Value:
    array = _each(_plain, _objects(elements))
    if any(isinstance(element, ir.Expr) for element in array.flat):
        return Symbolic(array, dtype)
    wrapped = _each(lambda n: (n + 2**63) % 2**64 - 2**63, array)
    return as_constant(wrapped.astype("int64").astype(dtype))


def as_tensor(value: Value, builder: relax.BlockBuilder) -> ir.Expr:
    if not isinstance(value, Symbolic):
        return value
    flat = relax.op.shape_to_tensor(relax.ShapeExpr(list(value.elements.flat)))
    return builder.emit(relax.op.reshape(flat, value.elements.shape).astype(value.dtype))


def fold(op: str, inputs: Sequence[Value | None], attrs: dict[str, Any]) -> Value | None:
    """Return the result of an op on known integers, or None if it must be computed at run time."""
    arrays = [elements_of(value) for value in inputs]
    if op not in _FOLDS or sum(a is None for a in arrays) > sum(v is None for v in inputs):
        return None
    if op == "Cast":
        dtype = str(helper.tensor_dtype_to_np_dtype(attrs["to"]))
        if dtype not in ("int64", "int32"):
            return None
    elif op in ("Equal", "Less", "Greater"):
        dtype = "bool"
    else:
        dtype = dtype_of(inputs[-1 if op == "Where" else 0])
    try:
        return from_elements(_FOLDS[op](*arrays, **attrs), dtype)
    except _UndecidedError:
        return None


def is_never_negative(size: Any) -> bool:
    """Every symbol is an extent, so sums, products and quotients of them are not negative."""
    if isinstance(size, tirx.Add | tirx.Mul | tirx.FloorDiv | tirx.Min):
        return is_never_negative(_plain(size.a)) and is_never_negative(_plain(size.b))
    if isinstance(size, tirx.Max):
        return is_never_negative(_plain(size.a)) or is_never_negative(_plain(size.b))
    return isinstance(size, ir.Var) or (isinstance(size, int) and size >= 0)


def _plain(element: Any) -> Any:
    return int(element) if isinstance(element, tirx.IntImm | np.integer | np.bool_) else element


def _objects(elements: Any) -> np.ndarray:
    """Build an array by hand, since NumPy would take an expression for a sequence."""
    if isinstance(elements, np.ndarray):
        return elements
    is_list = isinstance(elements, list)
    array = np.empty(len(elements) if is_list else 1, object)
    for index, element in enumerate(elements if is_list else [elements]):
        array[index] = element
    return array if is_list else array.reshape(())


def _each(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    spread = np.broadcast_arrays(*arrays)
    results = [function(*elements) for elements in zip(*(a.flat for a in spread), strict=True)]
    return _objects(results).reshape(spread[0].shape)


def _numbers(array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray) and any(isinstance(e, ir.Expr) for e in array.flat):
        raise _UndecidedError
    return np.asarray(array, "int64")


def _divide(a: Any, b: Any) -> Any:
    if isinstance(b, int) and b == 0:
        raise _UndecidedError
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return a // b if is_never_negative(a) and is_never_negative(b) else tirx.truncdiv(a, b)


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    # Exporters compare a shape with -1, which stands for an unchanged size.
    if any(isinstance(x, int) and x < 0 and is_never_negative(y) for x, y in ((a, b), (b, a))):
        return False
    raise _UndecidedError


def _slice(x: np.ndarray, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    count = len(starts)
    axes, steps = range(count) if axes is None else axes, [1] * count if steps is None else steps
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(*map(_numbers, (axes, starts, ends, steps)), strict=True):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def _reshape(x: np.ndarray, shape: np.ndarray, allowzero: int = 0) -> np.ndarray:
    return x.reshape([n if n or allowzero else x.shape[d] for d, n in enumerate(_numbers(shape))])


def _axes(axes: Any) -> tuple[int, ...] | None:
    return None if axes is None else tuple(_numbers(axes).flat)


def _product(x: np.ndarray, axes: Any = None, keepdims: int = 1, **options: int) -> np.ndarray:
    if x.ndim != 1 or any(options.values()):
        raise _UndecidedError
    return _objects([math.prod(x)]).reshape([1] * keepdims)


# Each takes the op's inputs, then its attributes by name.
_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": functools.partial(_each, operator.add),
    "Sub": functools.partial(_each, operator.sub),
    "Mul": functools.partial(_each, operator.mul),
    "Neg": functools.partial(_each, lambda a: 0 - a),
    "Div": functools.partial(_each, _divide),
    "Equal": functools.partial(_each, _equal),
    "Less": lambda a, b: np.asarray(_numbers(a) < _numbers(b)),
    "Greater": lambda a, b: np.asarray(_numbers(a) > _numbers(b)),
    "Where": lambda mask, a, b: np.where(_numbers(mask), a, b),
    "Cast": lambda x, **_: x,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda x, indices, axis=0: np.take(x, _numbers(indices), axis),
    "Slice": _slice,
    "Reshape": _reshape,
    "Squeeze": lambda x, axes=None: np.squeeze(x, _axes(axes)),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _axes(axes) or ()),
    "ReduceProd": _product,
}
