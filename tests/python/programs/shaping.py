"""Recipes for ops that create, move, gather and scatter elements."""

import numpy as np
from tvm import relax, tirx
from tvm.relax import op

from programs.pointwise import relax_op
from programs.program import INTEGERS, Rejected, recipe

RANKED = range(1, 5)


@recipe("reshape", "flatten", "nn.batch_flatten")
def reshape(p, name):
    x = p.operand(empty=name != "reshape", ranks=range(2 * (name == "nn.batch_flatten"), 5))
    shape = [int(np.prod(x.shape))]
    if name == "nn.batch_flatten":
        shape = [x.shape[0], int(np.prod(x.shape[1:]))]
    if name != "reshape":
        return p.apply(relax_op(name), lambda x: x.reshape(shape), x)
    for _ in range(p.random.randint(0, 3)):
        factor = p.random.choice([n for n in range(1, 18) if shape[-1] % n == 0])
        shape[-1:] = factor, shape[-1] // factor
    target = shape
    if p.dynamic and p.chance(0.5):
        target = p.emit(op.tensor_to_shape(p.given(np.array(shape), static=True).expr))
    return p.apply(lambda x: op.reshape(x, target), lambda x: x.reshape(shape), x)


@recipe("permute_dims", "transpose", "flip", "expand_dims", "squeeze", "repeat", "tile")
def rearrange(p, name):
    x = p.operand(ranks=RANKED)
    axis, order = p.axis(x.ndim), p.random.sample(range(x.ndim), x.ndim)
    units = [n for n, extent in enumerate(x.shape) if extent == 1]
    repeats = [p.random.randint(1, 2) for _ in range(p.random.randint(1, 4))]
    along = None if p.chance(0.2) else axis
    function, args = {
        "permute_dims": (np.transpose, [order]),
        "transpose": (np.transpose, [None]),
        "flip": (np.flip, [axis]),
        "expand_dims": (np.expand_dims, [axis]),
        "squeeze": (np.squeeze, [tuple(units)]),
        "repeat": (np.repeat, [2, along]),
        "tile": (np.tile, [repeats]),
    }[name]
    call = op.permute_dims if name == "transpose" else relax_op(name)
    p.apply(lambda x: call(x, *args), lambda x: function(x, *args), x)


@recipe("broadcast_to", "collapse_sum_to", "collapse_sum_like")
def broadcast(p, name):
    large = p.operand(spelled=True)
    small = p.operand(p.broadcastable(large.shape), large.dtype, static=name != "broadcast_to")

    def collapse(x, _):
        x = x.sum(tuple(range(x.ndim - small.ndim)), dtype=x.dtype)
        return x.sum(tuple(n for n, e in enumerate(small.shape) if e == 1), x.dtype, keepdims=True)

    if name == "broadcast_to":
        shape = p.emit(op.shape_of(large.expr)) if p.chance(0.5) else large.expr.ty.shape
        return p.apply(
            lambda x: op.broadcast_to(x, shape), lambda x: np.broadcast_to(x, large.shape), small
        )
    calls = {"collapse_sum_to": lambda x, like: op.collapse_sum_to(x, like.ty.shape)}
    return p.apply(calls.get(name, op.collapse_sum_like), collapse, large, small, rounds="often")


@recipe("concat", "stack", "meshgrid")
def join(p, name):
    first = p.operand(ranks=[1] if name == "meshgrid" else RANKED, spelled=name != "concat")
    axis, parts = p.axis(first.ndim), [first]
    for _ in range(p.random.randint(name == "meshgrid", 2)):
        shape = list(first.shape)
        if name != "stack" and p.chance(0.5):
            shape[axis] = p.choice(2, 1, 5, 0)
        parts.append(p.operand(shape, first.dtype, spelled=name != "concat"))
    if name == "meshgrid":
        return p.apply(
            lambda *xs: op.meshgrid(xs), lambda *xs: list(np.meshgrid(*xs, indexing="ij")), *parts
        )
    function = np.stack if name == "stack" else np.concatenate

    def call(*xs):
        return relax_op(name)(p.emit(relax.Tuple(xs)) if p.chance(0.3) else list(xs), axis)

    return p.apply(call, lambda *xs: function(xs, axis), *parts)


@recipe("split")
def split(p, _):
    x = p.operand(ranks=RANKED)
    axis = p.axis(x.ndim)
    cuts = sorted(p.random.randint(0, x.shape[axis] + 1) for _ in range(p.random.randint(1, 2)))
    cuts = 2 if x.shape[axis] % 2 == 0 and p.chance(0.5) else cuts
    p.apply(lambda x: op.split(x, cuts, axis), lambda x: np.split(x, cuts, axis), x)


def random_slice(p, extent):
    bounds = [p.random.randint(-extent - 1, extent + 1) for _ in range(2)]
    step = p.choice(1, 1, 2, 3, -1, -2)
    piece = slice(*bounds, step)
    return piece if range(extent)[piece] or p.chance(0.1) else slice(*reversed(bounds), step)


@recipe("strided_slice", "dynamic_strided_slice", "slice_scatter")
def slicing(p, name):
    x = p.operand(ranks=RANKED)
    axes = p.axes(x.ndim) if name == "strided_slice" else range(x.ndim)
    slices = {axis: random_slice(p, x.shape[axis]) for axis in axes}
    where = tuple(slices.get(axis, slice(None)) for axis in range(x.ndim))
    bounds = [[getattr(s, part) for s in slices.values()] for part in ("start", "stop", "step")]
    if name == "strided_slice":
        return p.apply(lambda x: op.strided_slice(x, axes, *bounds), lambda x: x[where], x)
    if name == "dynamic_strided_slice":
        bounds = [p.given(np.array(numbers), static=True) for numbers in bounds]
        return p.apply(op.dynamic_strided_slice, lambda x, *_: x[where], x, *bounds)
    axis = p.random.randrange(x.ndim)
    start, step = p.random.randint(0, x.shape[axis]), p.choice(1, 2)
    where = (*[slice(None)] * axis, slice(start, x.shape[axis], step))

    def function(x, source):
        x = x.copy()
        x[where] = source
        return x

    source = p.operand(x.expected.array[where].shape, x.dtype)
    return p.apply(
        lambda *xs: op.slice_scatter(*xs, start, x.shape[axis], step, axis), function, x, source
    )


@recipe("nn.pad")
def pad(p, _):
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    mode = p.random.choice(list(modes))
    x = p.operand(ranks=range(1, 4), empty=mode == "constant", spelled=True)
    widths = [p.choice(0, 1, 0, 2, 5) for _ in range(2 * x.ndim)]
    fill = {"constant_values": 1} if mode == "constant" else {}
    p.apply(
        lambda x: op.nn.pad(x, widths, mode, 1.0),
        lambda x: np.pad(x, np.reshape(widths, (-1, 2)), modes[mode], **fill),
        x,
    )


@recipe("tril", "triu", "nn.dropout", "nn.pixel_shuffle", "reverse_sequence")
def pattern(p, name):
    x, k = p.operand(ranks=[2, 3], spelled=True), p.random.randint(-2, 2)
    if name == "nn.dropout":
        return p.apply(op.nn.dropout, lambda x: [x, np.ones_like(x)], x)
    if name == "nn.pixel_shuffle":
        return p.apply(
            lambda x: op.nn.pixel_shuffle(x, 2),
            lambda x: x.reshape(2, 2, 2, 3, 5).transpose(0, 3, 1, 4, 2).reshape(2, 6, 10),
            p.operand([8, 3, 5], x.dtype, static=True),
        )
    if name != "reverse_sequence":
        return p.apply(lambda x: relax_op(name)(x, k), lambda x: getattr(np, name)(x, k), x)

    def function(x, lengths):
        x = x.copy()
        for row, length in zip(x, lengths, strict=True):
            row[:length] = row[:length][::-1].copy()
        return x

    lengths = p.given(p.numbers.integers(0, x.shape[1] + 1, x.shape[0]))
    return p.apply(op.reverse_sequence, function, x, lengths)


@recipe(*(f"{name}{like}" for name in ("zeros", "ones", "full", "eye") for like in ("", "_like")))
def create(p, name):
    x = p.operand(ranks=[2] if "eye" in name else range(4), spelled=True)
    shape, fill = x.expr.ty.shape, p.operand((), x.dtype)
    calls = {
        "zeros": lambda *_: op.zeros(shape, x.dtype),
        "ones": lambda *_: op.ones(shape, x.dtype),
        "full": lambda _, value: op.full(shape, value),
        "eye": lambda *_: op.eye(*shape, 1, x.dtype),
        "full_like": op.full_like,
        "eye_like": lambda x, _: op.eye_like(x, 1),
    }

    def function(_, value):
        if "eye" in name:
            return np.eye(*x.shape, 1)
        return np.full(x.shape, value if "full" in name else int("ones" in name))

    p.apply(calls.get(name, lambda x, _: relax_op(name)(x)), function, x, fill)


@recipe("arange", "hamming_window", "one_hot", "shape_to_tensor", "size")
def count(p, name):
    x = p.operand(ranks=RANKED, spelled=True, empty=False)
    extent, n = x.expr.ty.shape[0], x.shape[0]
    if name == "arange":
        step = p.choice(1, 2, -1, -3)
        ends = (lambda n: (0, n)) if step > 0 else (lambda n: (n, 0))
        dtype = "int32" if x.dtype in ("bool", "bfloat16") or n > 100 else x.dtype
        numbers = p.apply(
            lambda: op.arange(*ends(extent), step, dtype), lambda: np.arange(*ends(n), step)
        )
        if step < 0:  # TVM infers a wrong length, which later steps must not copy into a type
            p.values.pop()
            numbers = p.cast(numbers, relax.TensorType(dtype=dtype, ndim=1))
        return numbers
    if name == "hamming_window":
        if "float" not in x.dtype:
            raise Rejected("not a float")
        return p.apply(
            lambda: op.hamming_window(extent, False, 0.5, 0.25, x.dtype),
            lambda: 0.5 + (np.hamming(n) - 0.54) / 1.84 if n > 1 else np.ones(1),
            rounds="often",
        )
    if name == "one_hot":
        on, off = (tirx.const(value, x.dtype) for value in (1, 0))
        hot = p.indices(x.shape[:2], 5)
        return p.apply(
            lambda i: op.one_hot(i, on, off, 4), lambda i: i[..., None] == np.arange(4), hot
        )
    if name == "size":
        return p.apply(op.size, np.size, x)
    return p.apply(
        lambda x: op.shape_to_tensor(p.emit(op.shape_of(x))), lambda x: np.array(x.shape), x
    )


@recipe("take", "embedding")
def take(p, name):
    x = p.operand(ranks=range(1, 4), empty=False)
    axis, mode = (
        (0, "fast") if name == "embedding" else (p.axis(x.ndim), p.choice("fast", "clip", "wrap"))
    )
    reach = min(x.shape[axis] * (1 if mode == "fast" else 2), 127)
    indices = p.indices(p.shape(p.random.randint(0, 2)), reach, ["int64", *INTEGERS])
    p.apply(
        lambda x, i: op.take(x, i, axis, mode),
        lambda x, i: x.take(i.astype("int64"), axis, mode="raise" if mode == "fast" else mode),
        *(x, indices),
    )


def places(indices, axis):
    grid = list(np.indices(indices.shape))
    grid[axis] = indices
    return tuple(grid)


UPDATES = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum, "update": None}


def scattered(x, where, updates, reduction):
    x = x.copy()
    if reduction == "update":
        x[where] = updates
    else:
        UPDATES[reduction].at(x, where, updates)
    return x


@recipe("gather_elements", "scatter_elements")
def along_axis(p, name):
    x = p.operand(ranks=range(1, 4), empty=False)
    axis, reduction = p.axis(x.ndim), p.random.choice(list(UPDATES))
    shape = [p.random.randint(1, extent) for extent in x.shape]
    shape[axis] = p.choice(2, 1, 5, 0)
    indices = p.indices(shape, x.shape[axis])
    if name == "gather_elements":
        return p.apply(
            lambda x, i: op.gather_elements(x, i, axis), lambda x, i: x[places(i, axis)], x, indices
        )
    return p.apply(
        lambda *args: op.scatter_elements(*args, axis, reduction),
        lambda x, i, new: scattered(x, places(i, axis), new, reduction),
        *(x, indices, p.operand(shape, x.dtype)),
        rounds="often" if reduction in ("add", "mul") else "never",
    )


@recipe("gather_nd", "scatter_nd", "index_tensor", "index_put", "grad.take_backward")
def by_coordinates(p, name):
    x = p.operand(ranks=range(1, 4), empty=False, static=name == "scatter_nd")
    depth = {"index_put": x.ndim, "grad.take_backward": 1}.get(name, p.random.randint(1, x.ndim))
    outer, reduction = p.choice((3,), (2, 2), (1,)), p.choice("update", "add")
    new = p.operand(outer + x.shape[depth:], x.dtype, static=True)
    if name.endswith("_nd"):
        indices = [p.indices((*outer, depth), x.shape[:depth], ["int64"], static=True)]
    else:
        indices = [p.indices(outer, extent, spelled=True) for extent in x.shape[:depth]]

    def function(x, new, *indices):
        where = tuple(np.moveaxis(indices[0], -1, 0)) if name.endswith("_nd") else indices
        if name == "grad.take_backward":
            return scattered(np.zeros_like(x), where, new, "add")
        return (
            x[where]
            if name in ("gather_nd", "index_tensor")
            else scattered(x, where, new, reduction)
        )

    call = {
        "gather_nd": lambda x, _, i: op.gather_nd(x, i),
        "scatter_nd": lambda x, new, i: op.scatter_nd(x, i, new, reduction),
        "index_tensor": lambda x, _, *i: op.index_tensor(x, list(i)),
        "index_put": lambda x, new, *i: op.index_put(x, i, new, reduction == "add"),
        "grad.take_backward": lambda x, new, i: op.grad.take_backward(new, x, i, 0),
    }[name]
    p.apply(call, function, x, new, *indices, rounds="often")
