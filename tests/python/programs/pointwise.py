"""Recipes for elementwise ops and reductions."""

import functools
import math
import operator
import warnings

import numpy as np
from tvm.relax import op

from programs.oracle import is_float
from programs.program import ALL_DTYPES, FLOATS, INTEGERS, Rejected, recipe


def relax_op(name):
    return operator.attrgetter(name)(op)


def as_numbers(function):
    """NumPy has no arithmetic on bools. Relax computes on 0 and 1."""
    return lambda *xs: function(*(x.astype("uint8") if x.dtype == bool else x for x in xs))


def erf(x):
    return np.vectorize(math.erf, otypes=["float64"])(x)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


SMOOTH = {
    **{
        name: getattr(np, name)
        for name in ["exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
    },
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    },
    "erf": erf,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": sigmoid,
    "nn.silu": lambda x: x * sigmoid(x),
    "nn.gelu": lambda x: x * (0.5 + 0.5 * erf(x / 2**0.5)),
    "nn.gelu_tanh": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "nn.selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "nn.softplus": lambda x: np.where(x > 20, x, np.logaddexp(x, 0)),
    "nn.leakyrelu": lambda x: np.where(x > 0, x, 0.01 * x),
}
CONTINUOUS = {
    "abs": abs,
    "negative": np.negative,
    "square": np.square,
    "nn.relu": lambda x: np.maximum(x, 0),
}
STEPPED = {
    **{
        name: getattr(np, name)
        for name in ["ceil", "floor", "round", "trunc", "sign", "logical_not"]
    },
    **{name: getattr(np, name) for name in ("isnan", "isinf", "isfinite")},
}


def without_zeros(p, x):
    """The sign of a zero is not specified, so an op that shows it gets none from another op."""
    if is_float(x.dtype) and (x.expected.array == 0).any() and not any(x is y for y in p.inputs):
        raise Rejected("a computed zero")
    return x


@recipe(*SMOOTH)
def smooth(p, name):
    x = p.operand(dtypes=FLOATS)
    if not is_float(x.dtype):
        raise Rejected("not a float")
    p.apply(
        relax_op(name), SMOOTH[name], without_zeros(p, x) if name == "rsqrt" else x, rounds="often"
    )


@recipe(*CONTINUOUS)
def continuous(p, name):
    p.apply(relax_op(name), as_numbers(CONTINUOUS[name]), p.operand(), rounds="once")


@recipe(*STEPPED)
def stepped(p, name):
    p.apply(relax_op(name), as_numbers(STEPPED[name]), p.operand(exact=True))


def divide(a, b):
    if is_float(a.dtype):
        return a / b
    return np.where(b == 0, 0, (a - np.fmod(a, b)) // b)


def power(a, b):
    if is_float(a.dtype):
        return a**b
    whole = a ** np.where(b < 0, b & 1, b).astype(a.dtype)
    return np.where((b < 0) & (abs(a) != 1), 0, whole)


ARITHMETIC = {
    name: getattr(np, name) for name in ["add", "subtract", "multiply", "maximum", "minimum"]
}
ARITHMETIC["divide"] = divide
CURVED = {"power": power, "atan2": np.arctan2, "log_add_exp": np.logaddexp}
JUMPING = {
    **{
        name: getattr(np, name)
        for name in ["equal", "not_equal", "less", "less_equal", "floor_divide"]
    },
    **{name: getattr(np, name) for name in ("greater", "greater_equal")},
    **{f"logical_{name}": getattr(np, f"logical_{name}") for name in ("and", "or", "xor")},
    "mod": np.fmod,
    "floor_mod": np.mod,
}
BITWISE = {f"bitwise_{name}": getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")}
BITWISE |= {"left_shift": np.left_shift, "right_shift": np.right_shift}


def pair(p, **needs):
    a = p.operand(**needs)
    b = p.operand(p.broadcastable(a.shape), a.dtype, **needs)
    return (b, a) if p.chance(0.3) else (a, b)


@recipe(*ARITHMETIC)
def arithmetic(p, name):
    a, b = pair(p)
    if name == "divide":
        without_zeros(p, b)
    p.apply(relax_op(name), as_numbers(ARITHMETIC[name]), a, b, rounds="once")


@recipe("residual", "scale")
def common_arithmetic(p, name):
    arithmetic(p, "add" if name == "residual" else "multiply")


@recipe(*CURVED)
def curved(p, name):
    a, b = (without_zeros(p, x) for x in pair(p, exact=True))
    if name != "power" and not is_float(a.dtype):
        a, b = (p.given(abs(x.expected.array.astype("int8") % 5).astype(x.dtype)) for x in (a, b))
        return p.apply(relax_op(name), lambda x, y: CURVED[name](x * 1.0, y * 1.0), a, b)
    return p.apply(relax_op(name), as_numbers(CURVED[name]), a, b, rounds="often")


@recipe(*JUMPING)
def jumping(p, name):
    a, b = pair(p, exact=True)
    if name == "floor_divide":
        without_zeros(p, b)
    p.apply(relax_op(name), as_numbers(JUMPING[name]), a, b, rounds="once")


@recipe(*BITWISE, "bitwise_not")
def bitwise(p, name):
    a, b = pair(p, dtypes=[*INTEGERS, "bool"])
    if is_float(a.dtype):
        raise Rejected("floats have no bits to operate on")
    if name == "bitwise_not":
        return p.apply(op.bitwise_not, np.invert, a)
    return p.apply(relax_op(name), as_numbers(BITWISE[name]), a, b)


@recipe("where")
def where(p, _):
    a, b = pair(p)
    shape = np.broadcast_shapes(a.shape, b.shape)
    p.apply(op.where, np.where, p.operand(p.broadcastable(shape), "bool"), a, b)


@recipe("ewise_fma")
def fma(p, _):
    a = p.operand(static=True)
    b, c = (p.operand(a.shape, a.dtype, static=True) for _ in "bc")
    p.apply(op.ewise_fma, as_numbers(lambda a, b, c: a * b + c), a, b, c, rounds="often")


@recipe("clip")
def clip(p, _):
    low, high = p.choice(0, 1, -math.inf), p.choice(2, 0, math.inf)

    def function(x):
        floored = x if low < 0 else np.maximum(x, low)
        return floored if high > 2 else np.minimum(floored, high)

    p.apply(lambda x: op.clip(x, low, high), as_numbers(function), p.operand())


@recipe("astype")
def astype(p, _):
    dtype = p.random.choice(ALL_DTYPES)
    x = p.operand(exact=not is_float(dtype))
    if is_float(x.dtype) and dtype in INTEGERS:
        numbers = x.expected.array.astype("float64")
        if not ((numbers >= np.iinfo(dtype).min) & (numbers < np.iinfo(dtype).max)).all():
            raise Rejected("NumPy does not define this cast")
    p.apply(lambda x: op.astype(x, dtype), lambda x: x, x, rounds="once")


@recipe("nn.prelu")
def prelu(p, _):
    x = p.operand(dtypes=FLOATS, ranks=range(1, 5))
    axis = p.random.randrange(x.ndim)
    slope = p.operand([p.choice(x.shape[axis], 1)], x.dtype, static=True)
    column = (-1, *[1] * (x.ndim - 1 - axis))
    p.apply(
        lambda x, a: op.nn.prelu(x, a, axis),
        lambda x, a: np.where(x > 0, x, x * a.reshape(column)),
        *(x, slope),
        rounds="once",
    )


def extreme(function, x, **along):
    if x.dtype == bool:
        return function(x, initial=function is np.min, **along)
    low, high = (
        (-np.inf, np.inf) if is_float(x.dtype) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    )
    return function(x, initial=low if function is np.max else high, **along)


def quietly(function):
    def call(x, **along):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the mean of nothing
            return function(x, **along)

    return call


REDUCTIONS = {
    "sum": lambda x, **along: np.sum(x, dtype=x.dtype, **along),
    "prod": lambda x, **along: np.prod(x, dtype=x.dtype, **along),
    "max": functools.partial(extreme, np.max),
    "min": functools.partial(extreme, np.min),
    "mean": quietly(np.mean),
    "variance": quietly(np.var),
    "std": quietly(np.std),
}


@recipe(*REDUCTIONS)
def reduction(p, name):
    x = p.operand()
    axes, keepdims = None if p.chance(0.2) else tuple(p.axes(x.ndim)), p.chance(0.5)
    if name in ("mean", "variance", "std") and not is_float(x.dtype):
        if x.dtype == "bool":
            raise Rejected("NumPy has no such mean")
        # Results that are cut to whole numbers must not lie at a step.
        x = p.given((np.arange(7) * 3 % 5).astype(x.dtype))
        axes = None
    if name == "prod" and is_float(x.dtype):
        # The order of a long product decides whether it overflows.
        x = p.given(p.numbers.choice([1, 1, 1, -1, 1.125, 0.875], x.shape).astype(x.dtype))
        if x.expected.array.size > 100:
            raise Rejected("a long product")
    p.apply(
        lambda x: relax_op(name)(x, axes, keepdims),
        lambda x: REDUCTIONS[name](x, axis=axes, keepdims=keepdims),
        x,
        rounds="never" if name in ("max", "min") else "often",
    )


@recipe("argmax", "argmin")
def arg_extreme(p, name):
    x = p.operand(exact=True, empty=False, ranks=range(1, 5))
    axis, keepdims = None if p.chance(0.2) else p.axis(x.ndim), p.chance(0.5)
    p.apply(
        lambda x: relax_op(name)(x, axis, keepdims),
        lambda x: getattr(np, name)(x, axis, keepdims=keepdims),
        x,
    )


@recipe("cumsum", "cumprod")
def scan(p, name):
    x = p.operand(ranks=range(1, 4), spelled=True)
    axis, exclusive = None if p.chance(0.2) else p.axis(x.ndim), p.chance(0.3)
    if name == "cumprod" and is_float(x.dtype) and x.expected.array.size > 20:
        x, axis = p.operand([2, 5], x.dtype, spelled=True), 1

    def function(x):
        x, along = (x.ravel(), 0) if axis is None else (x, axis)
        if exclusive and x.size:
            x = np.delete(np.insert(x, 0, name == "cumprod", along), -1, along)
        return getattr(np, name)(x, along, x.dtype)

    p.apply(lambda x: relax_op(name)(x, axis, None, exclusive), function, x, rounds="often")


def stable_order(x, axis, descending):
    if not descending:
        return np.argsort(x, axis, stable=True)
    return np.flip(x.shape[axis] - 1 - np.argsort(np.flip(x, axis), axis, stable=True), axis)


@recipe("sort", "argsort", "topk", "median")
def ordering(p, name):
    x = p.operand(exact=True, empty=name in ("sort", "argsort"), ranks=range(1, 4), spelled=True)
    axis, descending = p.axis(x.ndim), p.chance(0.5) and name != "median"
    k = p.random.randint(1, max(x.shape[axis], 1))

    def function(x):
        order = stable_order(x, axis, descending)
        if name == "topk":
            order = order.take(range(k), axis)
        if name == "median":
            last, middle = (order.take([n], axis) for n in (-1, (x.shape[axis] - 1) // 2))
            order = np.where(np.isnan(np.take_along_axis(x, last, axis)), last, middle)
        values = np.take_along_axis(x, order, axis)
        return {"sort": values, "argsort": order}.get(name, [values, order])

    calls = {
        "topk": lambda x: op.topk(x, k, axis, largest=descending),
        "median": lambda x: op.median(x, axis, keepdims=True),
    }
    p.apply(calls.get(name, lambda x: relax_op(name)(x, axis, descending)), function, x)


@recipe("bucketize")
def bucketize(p, _):
    x, right = p.operand(exact=True), p.chance(0.5)
    edges = p.given(np.sort(p.numbers.integers(0, 4, p.choice(3, 1, 8))).astype(x.dtype))
    p.apply(
        lambda x, edges: op.bucketize(x, edges, right=right),
        lambda x, edges: np.searchsorted(edges, x, "right" if right else "left"),
        *(x, edges),
    )


@recipe("quantize", "dequantize")
def quantization(p, name):
    dtypes = FLOATS if name == "quantize" else ["int8", "uint8"]
    x = p.operand(dtypes=dtypes, ranks=range(1, 4), finite=True, spelled=True)
    axis = p.random.randrange(x.ndim)
    shape = p.choice((), (x.shape[axis],))
    scale = p.given(p.numbers.choice([0.5, 1 / 64], shape).astype("float32"), static=True)
    zero = p.given(p.numbers.integers(-3, 4, shape).astype("int8"), static=True)

    def function(x, scale, zero):
        scale, zero = (v.reshape(-1, *[1] * (x.ndim - 1 - axis)) for v in (scale, zero))
        if name == "quantize":
            return np.clip(np.round(x / scale) + zero, -128, 127)
        return (x.astype("float64") - zero) * scale

    p.apply(lambda *args: relax_op(name)(*args, axis), function, x, scale, zero, rounds="once")
