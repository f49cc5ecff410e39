"""Converters of ATen's elementwise ops."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from tvm import ir, topi
from tvm.relax import op

from tvmx.frontend.torch.step import Step, converts, dtype_name, require
from tvmx.transform.rewriter import tensor_dtype

Operator = Callable[..., ir.Expr]

_SAME_NAME = "abs acos acosh asin asinh atan atanh cos cosh erf exp log rsqrt sigmoid sin sinh"

# The operands are first converted to the result's dtype.
_ARITHMETIC: dict[str, Operator] = {
    **{name: getattr(op, name) for name in f"{_SAME_NAME} sqrt tan tanh".split()},
    "neg": op.negative,
    "relu": op.nn.relu,
    "silu": op.nn.silu,
    "atan2": op.atan2,
    "maximum": op.maximum,
    "minimum": op.minimum,
    "div.Tensor div.Scalar": op.divide,
    "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar": op.power,
    "logical_and": op.logical_and,
    "logical_or": op.logical_or,
    "logical_xor": op.logical_xor,
    "logical_not": op.logical_not,
    "bitwise_and.Tensor bitwise_and.Scalar": op.bitwise_and,
    "bitwise_or.Tensor bitwise_or.Scalar": op.bitwise_or,
    "bitwise_xor.Tensor bitwise_xor.Scalar": op.bitwise_xor,
    "fmod.Tensor fmod.Scalar": op.mod,
    "remainder.Tensor remainder.Scalar": op.floor_mod,
}

_COMPARISONS = {
    "eq": op.equal,
    "ne": op.not_equal,
    "lt": op.less,
    "le": op.less_equal,
    "gt": op.greater,
    "ge": op.greater_equal,
}


def _arithmetic(operator: Operator, step: Step, *operands: Any) -> ir.Expr:
    return operator(*map(step.tensor, operands))


def _comparison(operator: Operator, step: Step, a: Any, b: Any) -> ir.Expr:
    examples = [x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in step.node.args]
    common = torch.result_type(*(0 if isinstance(x, torch.SymInt) else x for x in examples))
    return operator(*(step.tensor(x, dtype_name(common)) for x in (a, b)))


def _rounding(operator: Operator, step: Step, x: ir.Expr) -> ir.Expr:
    return operator(step.tensor(x)) if "float" in step.dtype else x


for _names, _operator in _ARITHMETIC.items():
    converts(*_names.split())(functools.partial(_arithmetic, _operator))
for _name, _operator in _COMPARISONS.items():
    converts(f"{_name}.Tensor", f"{_name}.Scalar")(functools.partial(_comparison, _operator))
for _name in ("ceil", "floor", "round", "trunc"):
    converts(_name)(functools.partial(_rounding, getattr(op, _name)))


@converts("add.Tensor", "add.Scalar")
def add(step: Step, a: Any, b: Any, alpha: Any) -> ir.Expr:
    combine = op.logical_or if step.dtype == "bool" else op.add
    return combine(step.tensor(a), scaled(step, b, alpha))


@converts("sub.Tensor", "sub.Scalar")
def subtract(step: Step, a: Any, b: Any, alpha: Any) -> ir.Expr:
    return op.subtract(step.tensor(a), scaled(step, b, alpha))


@converts("mul.Tensor", "mul.Scalar")
def multiply(step: Step, a: Any, b: Any) -> ir.Expr:
    combine = op.logical_and if step.dtype == "bool" else op.multiply
    return combine(step.tensor(a), step.tensor(b))


def scaled(step: Step, x: Any, factor: Any) -> ir.Expr:
    is_one = isinstance(factor, int | float) and factor == 1
    return step.tensor(x) if is_one else multiply(step, x, factor)


@converts("div.Tensor_mode", "div.Scalar_mode")
def divide_and_round(step: Step, a: Any, b: Any, mode: str | None) -> ir.Expr:
    require(mode is None or "int" in step.dtype, "rounding a quotient of floats is not supported")
    return (op.floor_divide if mode == "floor" else op.divide)(step.tensor(a), step.tensor(b))


@converts("reciprocal")
def reciprocal(step: Step, x: ir.Expr) -> ir.Expr:
    return step.tensor(1) / step.tensor(x)


@converts("exp2")
def exp2(step: Step, x: ir.Expr) -> ir.Expr:
    return op.power(step.tensor(2), step.tensor(x))


@converts("log2")
def log2(step: Step, x: ir.Expr) -> ir.Expr:
    """A quotient of natural logarithms would miss the whole numbers."""
    return step.builder.emit_te(topi.log2, step.tensor(x))


@converts("log10")
def log10(step: Step, x: ir.Expr) -> ir.Expr:
    return step.builder.emit_te(topi.log10, step.tensor(x))


@converts("sign")
def sign(step: Step, x: ir.Expr) -> ir.Expr:
    """PyTorch's sign of NaN is 0."""
    x, zero = step.tensor(x), step.tensor(0)
    return x if step.dtype == "bool" else step.tensor(x > zero) - step.tensor(x < zero)


@converts("bitwise_not")
def bitwise_not(step: Step, x: ir.Expr) -> ir.Expr:
    return op.logical_not(x) if step.dtype == "bool" else op.bitwise_not(x)


@converts("isnan")
def isnan(step: Step, x: ir.Expr) -> ir.Expr:
    return op.isnan(x) if "float" in tensor_dtype(x) else step.spread(False)


@converts("isinf")
def isinf(step: Step, x: ir.Expr) -> ir.Expr:
    return op.isinf(x) if "float" in tensor_dtype(x) else step.spread(False)


@converts("where.self")
def where(step: Step, condition: ir.Expr, a: Any, b: Any) -> ir.Expr:
    return op.where(condition, step.tensor(a, step.dtype), step.tensor(b, step.dtype))


@converts("clamp", "clamp.Tensor", "hardtanh")
def clamp(step: Step, x: ir.Expr, low: Any, high: Any) -> ir.Expr:
    x = step.tensor(x) if low is None else op.maximum(step.tensor(x), step.tensor(low))
    return x if high is None else op.minimum(x, step.tensor(high))


@converts("gelu")
def gelu(step: Step, x: ir.Expr, approximate: str) -> ir.Expr:
    return (op.nn.gelu_tanh if approximate == "tanh" else op.nn.gelu)(step.tensor(x))


@converts("elu")
def elu(step: Step, x: ir.Expr, alpha: float, scale: float, input_scale: float) -> ir.Expr:
    below = scaled(step, expm1(step, scaled(step, x, input_scale)), alpha * scale)
    return op.where(step.tensor(x) > step.tensor(0), scaled(step, x, scale), below)


@converts("expm1")
def expm1(step: Step, x: ir.Expr) -> ir.Expr:
    """Near zero, subtracting one would lose the digits that this op is for."""
    x, one = step.tensor(x), step.tensor(1)
    power = step.emit(op.exp(x))
    return op.where(op.abs(x) < one, op.tanh(x / step.tensor(2)) * (power + one), power - one)


@converts("log1p")
def log1p(step: Step, x: ir.Expr) -> ir.Expr:
    x, one, two = step.tensor(x), step.tensor(1), step.tensor(2)
    return op.where(op.abs(x) < one / two, two * op.atanh(x / (x + two)), op.log(x + one))


@converts("leaky_relu")
def leaky_relu(step: Step, x: ir.Expr, slope: float) -> ir.Expr:
    return op.where(step.tensor(x) > step.tensor(0), step.tensor(x), multiply(step, x, slope))
