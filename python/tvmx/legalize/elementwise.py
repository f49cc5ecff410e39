"""Ops that map elements, with broadcasting. Each is one stage, so it fuses as an epilogue."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import te, tirx
from tvm.ir import Call, Expr, PrimType
from tvm.relax import BlockBuilder

from tvmx.legalize import arithmetic
from tvmx.legalize.scalars import (
    cast,
    drop_low_bits,
    is_float,
    is_nan,
    like,
    limits,
    negate,
    truth,
    wide,
    wide_dtype,
)
from tvmx.legalize.stages import broadcast_read, loops, statement_stage, static
from tvmx.legalize.table import (
    Op,
    call_kernel,
    element_dtypes,
    is_constant,
    kernel,
    lowering,
    short_name,
)

Scalar = Callable[..., Expr]


def _on_floats(function: Scalar) -> Scalar:
    """Make a rounding function the identity on integers."""
    return lambda x: function(x) if is_float(x.ty) else x


def _as_floats(function: Scalar) -> Scalar:
    return lambda *xs: function(*(x if is_float(x.ty) else x.astype("float64") for x in xs))


def _on_integers(function: Scalar) -> Scalar:
    def checked(*xs: Expr) -> Expr:
        if is_float(xs[0].ty):
            raise TypeError("floats have no bitwise operations")
        return function(*xs)

    return checked


def _is_infinite(x: Expr) -> Expr:
    if not is_float(x.ty):
        return tirx.const(False, "bool")
    return tirx.abs(x) > like(x, float(np.finfo(str(x.ty)).max))


def _equal(a: Expr, b: Expr) -> Expr:
    # TIR takes `x == x` for true.
    return tirx.all(tirx.EQ(a, b), negate(is_nan(a))) if is_float(a.ty) else tirx.EQ(a, b)


def _sign(x: Expr) -> Expr:
    negative = tirx.Select(x < like(x, 0), like(x, -1), x) if "uint" not in str(x.ty) else x
    return tirx.Select(x > like(x, 0), like(x, 1), negative)


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    # Equal infinities have no difference.
    gap = tirx.Select(tirx.EQ(a, b), like(a, 0), tirx.abs(a - b))
    return tirx.max(a, b) + tirx.log1p(tirx.exp(gap * like(a, -1)))


def _gelu(x: Expr) -> Expr:
    return x * (like(x, 0.5) + tirx.erf(x * like(x, 0.5**0.5)) * like(x, 0.5))


def _gelu_tanh(x: Expr) -> Expr:
    inner = like(x, math.sqrt(2 / math.pi)) * x * (like(x, 1) + like(x, 0.044715) * x * x)
    return like(x, 0.5) * x * (like(x, 1) + tirx.tanh(inner))


def _selu(x: Expr) -> Expr:
    below = like(x, 1.6732632423543772) * (tirx.exp(x) - like(x, 1))
    return like(x, 1.0507009873554805) * tirx.Select(x > like(x, 0), x, below)


def _leaky(x: Expr, slope: Expr) -> Expr:
    return tirx.Select(x > like(x, 0), x, x * slope)


_LIBRARY = "acos acosh asin asinh atan cos cosh erf exp log rsqrt sigmoid sin sinh sqrt tan tanh"

# These see their operands in one dtype, in which half floats are float32 and bools are uint8.
_UNARY: dict[str, Scalar] = {
    **{name: getattr(tirx, name) for name in _LIBRARY.split()},
    # TVM's own takes the logarithm of 1 + x, which loses a small x.
    "atanh": lambda x: like(x, 0.5) * (tirx.log1p(x) - tirx.log1p(arithmetic.negative(x))),
    "abs": arithmetic.absolute,
    "negative": arithmetic.negative,
    "square": lambda x: x * x,
    "sign": _sign,
    "ceil": _on_floats(tirx.ceil),
    "floor": _on_floats(tirx.floor),
    "round": _on_floats(tirx.nearbyint),
    "trunc": _on_floats(tirx.trunc),
    "isnan": is_nan,
    "isinf": _is_infinite,
    "isfinite": lambda x: negate(tirx.any(is_nan(x), _is_infinite(x))),
    "nn.relu": lambda x: tirx.max(x, like(x, 0)),
    "nn.gelu": _gelu,
    "nn.gelu_tanh": _gelu_tanh,
    "nn.selu": _selu,
    "nn.silu": lambda x: x * tirx.sigmoid(x),
}
_BINARY: dict[str, Scalar] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": arithmetic.divide,
    "floor_divide": arithmetic.floor_divide,
    "mod": arithmetic.mod,
    "floor_mod": arithmetic.floor_mod,
    "power": arithmetic.power,
    "maximum": tirx.max,
    "minimum": tirx.min,
    "atan2": _as_floats(tirx.atan2),
    "log_add_exp": _as_floats(_log_add_exp),
    "equal": _equal,
    "not_equal": lambda a, b: negate(_equal(a, b)),
    "less": tirx.LT,
    "less_equal": tirx.LE,
    "greater": tirx.GT,
    "greater_equal": tirx.GE,
    "bitwise_and": _on_integers(operator.and_),
    "bitwise_or": _on_integers(operator.or_),
    "bitwise_xor": _on_integers(operator.xor),
    "left_shift": _on_integers(arithmetic.left_shift),
    "right_shift": _on_integers(arithmetic.right_shift),
}

# These see their operands as they are stored.
_STORED_UNARY: dict[str, Scalar] = {
    "logical_not": lambda x: negate(truth(x)),
    "bitwise_not": _on_integers(lambda x: negate(x) if x.ty == "bool" else ~x),
}
_STORED_BINARY: dict[str, Scalar] = {
    "logical_and": lambda a, b: tirx.And(truth(a), truth(b)),
    "logical_or": lambda a, b: tirx.Or(truth(a), truth(b)),
    "logical_xor": lambda a, b: tirx.Select(truth(a), negate(truth(b)), truth(b)),
    "where": lambda condition, a, b: tirx.Select(truth(condition), a, b.astype(a.ty)),
}

# TIR folds these on two equal operands, as if there were no NaN and no infinity.
_WITH_ITSELF: dict[str, Scalar] = {
    "subtract": lambda x: (
        tirx.Select(_UNARY["isfinite"](x), like(x, 0), like(x, math.nan))
        if is_float(x.ty)
        else like(x, 0)
    ),
    "less_equal": lambda x: negate(is_nan(x)),
    "greater_equal": lambda x: negate(is_nan(x)),
}

# The ops whose operands broadcast against each other.
BROADCASTING = frozenset({*_BINARY, *_STORED_BINARY})

# TIR folds `x * 0` and `0 / x` to 0 whatever x is, and refuses `x / 0`.
_KEEPS_ZERO_IN_MEMORY = ("multiply", "divide", "floor_divide", "mod", "floor_mod")


def _promoted(function: Scalar) -> Scalar:
    def widened(*xs: Expr) -> Expr:
        operands = [wide(x) for x in xs]
        dtypes = {str(x.ty) for x in operands}
        if len(dtypes) > 1:
            numbers = [str(wide(x).ty) for x in xs if x.ty != "bool"]
            floats = [dtype for dtype in numbers if is_float(dtype)]
            common = np.result_type(*(floats or numbers)).name
            operands = [x.astype(common) for x in operands]
        return function(*operands)

    return widened


def _register(name: str, function: Scalar) -> None:
    def compute(op: Op, *operands: Any) -> te.Tensor:
        return map_elements(op, function, *operands)

    @lowering(name)
    def lower(builder: BlockBuilder, call: Call) -> Expr:
        if isinstance(call.ty, PrimType):
            return function(*call.args).astype(call.ty)
        operands = list(call.args)
        if name in _WITH_ITSELF and operands[0].same_as(operands[1]):
            return call_kernel(builder, call, _with_itself, operands[0])
        # One operand stays a tensor, which tells the device and keeps TIR from folding.
        for place in reversed(range(len(operands))):
            if sum(not isinstance(x.ty, PrimType) for x in operands) > 1:
                operands[place] = _as_immediate(operands[place], short_name(call))
        is_loop = name == "power" and not any(map(is_float, element_dtypes(call)))
        if is_loop and not arithmetic.is_short_product(operands[1]):
            return call_kernel(builder, call, _integer_power, *operands, fusable=False)
        return call_kernel(builder, call, compute, *operands)


def _with_itself(op: Op, x: te.Tensor) -> te.Tensor:
    return map_elements(op, _promoted(_WITH_ITSELF[op.name]), x)


def _integer_power(op: Op, *operands: Any) -> te.Tensor:
    dtype = wide_dtype(op.dtype)
    widened = dataclasses.replace(op, dtype=dtype)

    def body(out: tirx.Buffer, *pair: tirx.Buffer) -> tirx.Stmt:
        def element(*at: Expr) -> tirx.Stmt:
            return arithmetic.integer_power(out, at, *(tirx.BufferLoad(x, at) for x in pair))

        return loops(op.shape, element)

    pair = [map_elements(widened, wide, operand) for operand in operands]
    return statement_stage(op.shape, dtype, pair, body, op.name)


for _name, _function in (_UNARY | _BINARY | {"ewise_fma": lambda a, b, c: a * b + c}).items():
    _register(_name, _promoted(_function))
for _name, _function in (_STORED_UNARY | _STORED_BINARY).items():
    _register(_name, _function)


def _as_immediate(operand: Expr, op_name: str) -> Expr:
    """Turn a constant of one element into a literal, where TIR treats the literal rightly."""
    if not is_constant(operand) or any(static(n) != 1 for n in operand.ty.shape):
        return operand
    value, dtype = operand.value.numpy().item(), str(operand.ty.dtype)
    if is_float(dtype):
        usable = not math.isnan(value) and (value != 0 or op_name not in _KEEPS_ZERO_IN_MEMORY)
    else:
        usable = abs(value) < 2**63
    return tirx.const(value, dtype) if usable else operand


def map_elements(op: Op, function: Scalar, *operands: te.Tensor | Expr) -> te.Tensor:
    def value(*at: Expr) -> Expr:
        return cast(function(*(broadcast_read(x, at) for x in operands)), op.dtype)

    return te.compute(op.shape, value, name=op.name)


@kernel("astype", "wrap_param")
def astype(op: Op, x: te.Tensor) -> te.Tensor:
    rounds = op.dtype == "bfloat16" and x.dtype != op.dtype
    return map_elements(op, _round_to_bfloat16 if rounds else lambda value: value, x)


def _round_to_bfloat16(value: Expr) -> Expr:
    """Round on the bits: inside a fused kernel, TVM drops a cast to bfloat16."""
    value = cast(value, "float32")
    word = drop_low_bits(tirx.reinterpret("uint32", value), 16) << tirx.const(16, "uint32")
    return tirx.Select(is_nan(value), like(value, math.nan), tirx.reinterpret("float32", word))


@kernel("clip")
def clip(op: Op, x: te.Tensor, low: Expr, high: Expr) -> te.Tensor:
    dtype = wide_dtype(op.dtype)

    def bound(value: Expr) -> Expr:
        if is_float(dtype) or not isinstance(value, tirx.IntImm | tirx.FloatImm):
            return value.astype(dtype)
        if value.value >= np.iinfo(dtype).max:
            return limits(dtype)[1]
        return tirx.const(int(max(value.value, np.iinfo(dtype).min)), dtype)

    return map_elements(op, lambda v: tirx.min(tirx.max(wide(v), bound(low)), bound(high)), x)


@kernel("nn.leakyrelu")
def leaky_relu(op: Op, x: te.Tensor) -> te.Tensor:
    return map_elements(op, _promoted(lambda v: _leaky(v, like(v, op.attrs.alpha))), x)


@kernel("nn.prelu")
def prelu(op: Op, x: te.Tensor, slope: te.Tensor) -> te.Tensor:
    def value(*at: Expr) -> Expr:
        v = wide(x(*at))
        return cast(_leaky(v, broadcast_read(slope, [at[op.attrs.axis]]).astype(v.ty)), op.dtype)

    return te.compute(op.shape, value, name=op.name)


@kernel("nn.softplus")
def softplus(op: Op, x: te.Tensor) -> te.Tensor:
    def value(v: Expr) -> Expr:
        beta = like(v, op.attrs.beta)
        curve = tirx.log1p(tirx.exp(v * beta)) / beta
        return tirx.Select(v * beta > like(v, op.attrs.threshold), v, curve)

    return map_elements(op, _promoted(value), x)
