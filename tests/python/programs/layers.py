"""Recipes for the layers of neural networks, in any layout."""

import itertools
import math

import numpy as np
from tvm import tirx
from tvm.relax import op

from programs.oracle import is_float
from programs.pointwise import extreme, relax_op
from programs.program import FLOATS, Rejected, recipe

RANKS = "123"


def contract(subscripts, *xs):
    """An einsum in which bools count as numbers, and `0 * inf` is NaN."""
    return np.einsum(subscripts, *(x.astype("int64") if x.dtype == bool else x for x in xs))


@recipe("matmul", "dense", "batched", "outer", "einsum")
def product(p, name):
    a = p.operand(
        ranks={"outer": [1], "einsum": [3]}.get(name, range(1, 5)),
        spelled=name in ("einsum", "outer"),
    )
    k, n = a.shape[-1], p.shape(1)[0]
    if name == "outer":
        return p.apply(op.outer, np.outer, a, p.operand([n], a.dtype, spelled=True), rounds="once")
    if name == "einsum":
        text = p.choice("bik,kj->bij", "...k,kj", "bik,kj->jb", "bik,kj->")
        b = p.operand([k, n], a.dtype, spelled=True)
        return p.apply(
            lambda *xs: op.einsum(xs, text), lambda *xs: contract(text, *xs), a, b, rounds="often"
        )
    shape = [k] if p.chance(0.1) else [*p.broadcastable(a.shape[:-2] * (name != "dense")), k, n]

    def function(a, b):
        left, right = "...ik" if a.ndim > 1 else "k", "...kj" if b.ndim > 1 else "k"
        return contract(f"{left},{right}->...{'i' * (a.ndim > 1)}{'j' * (b.ndim > 1)}", a, b)

    return p.apply(op.matmul, function, a, p.operand(shape, a.dtype), rounds="often")


def random_layout(p, plain, channels=None):
    """Return a layout of the axes `plain`, with a chunk on the second if `channels` is even."""
    choice = p.choice("plain", "plain", "last", "last", "any", "chunked")
    if choice == "chunked" and channels and channels % 2 == 0:
        return f"{plain}2{plain[1].lower()}"
    if choice == "any":
        return "".join(p.random.sample(plain, len(plain)))
    return plain[0] + plain[2:] + plain[1] if choice == "last" else plain


def to_layout(x, plain, layout):
    if layout[-1].islower():
        return np.moveaxis(x.reshape(x.shape[0], x.shape[1] // 2, 2, *x.shape[2:]), 2, -1)
    return x.transpose([plain.index(axis) for axis in layout])


def from_layout(x, plain, layout):
    if layout[-1].islower():
        return np.moveaxis(x, -1, 2).reshape(x.shape[0], x.shape[1] * 2, *x.shape[2:-1])
    return x.transpose([layout.index(axis) for axis in plain])


def image(p, rank, **needs):
    """Return an operand, the channels-first layout, its own, and its channels-first shape."""
    plain = "NC" + "DHW"[3 - rank :]
    x = p.operand(ranks=[rank + 2], empty=False, **needs)
    layout = random_layout(p, plain, x.shape[1])
    if layout[-1].islower():
        blocked = to_layout(x.expected.array, plain, layout).shape
        x = p.operand(blocked, x.dtype, static=True, finite=needs.get("finite"))
    return x, plain, layout, from_layout(x.expected.array, plain, layout).shape


def windows(p, rank):
    size, strides, dilation = (
        [p.random.choice(c) for _ in range(rank)] for c in ([3, 1, 2], [1, 1, 2], [1, 1, 1, 2])
    )
    if p.chance(0.4):
        size, strides, dilation = [size[0]] * rank, [strides[0]] * rank, [1] * rank
    padding = [p.random.randint(0, n // 2) for n in size * 2]
    return size, strides, dilation, padding


def taps(x, size, strides, dilation, padding, fill, counts=None):
    """Yield each offset in the window, with what all windows hold there."""
    rank = len(size)
    reach = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    x = np.pad(
        x, [(0, 0), (0, 0), *zip(padding[:rank], padding[rank:], strict=True)], constant_values=fill
    )
    if any(n < r for n, r in zip(x.shape[2:], reach, strict=True)):
        raise Rejected("the window is larger than the image")
    counts = counts or [
        (n - r) // s + 1 for n, r, s in zip(x.shape[2:], reach, strides, strict=True)
    ]
    for offset in itertools.product(*map(range, size)):
        starts = [o * d for o, d in zip(offset, dilation, strict=True)]
        yield (
            offset,
            x[
                (
                    ...,
                    *(
                        slice(a, a + n * s, s)
                        for a, n, s in zip(starts, counts, strides, strict=True)
                    ),
                )
            ],
        )


@recipe(*(f"nn.conv{rank}d{kind}" for rank in RANKS for kind in ("", "_transpose")), "conv", "cnn")
def convolution(p, name):
    name = name if name.startswith("nn.") else "nn.conv2d"
    rank, transposed = int(name[7]), "transpose" in name
    # Fast algorithms and zero-filled gaps may spread an infinity.
    x, plain, layout, (_, channels, *_) = image(p, rank, finite=p.special)
    size, strides, dilation, padding = windows(p, rank)
    groups = p.choice(1, 1, channels, 2 - channels % 2)
    outputs = groups * p.choice(1, 2, 3, *[16, 20] * (groups < 3))
    order = ("IO" if transposed else "OI") + plain[2:]
    shape = [channels, outputs // groups] if transposed else [outputs, channels // groups]
    w_layout, out_layout = (
        random_layout(p, order, shape[1]),
        p.choice(layout, random_layout(p, plain, outputs)),
    )
    if out_layout[-1].islower() and outputs % 2:
        out_layout = plain
    w = p.operand(
        to_layout(np.empty(shape + size), order, w_layout).shape, x.dtype, finite=True, static=True
    )

    def function(x, w):
        x, w = from_layout(x, plain, layout), from_layout(w, order, w_layout)
        w, steps, edges = w.reshape(groups, -1, *w.shape[1:]), strides, padding
        if transposed:
            spread = np.zeros(
                [
                    *x.shape[:2],
                    *((n - 1) * s + 1 for n, s in zip(x.shape[2:], strides, strict=True)),
                ],
                x.dtype,
            )
            spread[(..., *(slice(None, None, s) for s in strides))] = x
            x, w, steps = spread, np.flip(w.swapaxes(1, 2), range(3, w.ndim)), [1] * rank
            edges = [
                (k - 1) * d - pad for k, d, pad in zip(size * 2, dilation * 2, padding, strict=True)
            ]
        total = sum(
            contract(
                "ngi...,goi->ngo...",
                tap.reshape(len(x), groups, -1, *tap.shape[2:]),
                w[(..., *offset)],
            )
            for offset, tap in taps(x, size, steps, dilation, edges, 0)
        )
        return to_layout(total.reshape(len(x), outputs, *total.shape[3:]), plain, out_layout)

    attrs = {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups}
    attrs |= {"data_layout": layout, "kernel_layout": w_layout, "out_layout": out_layout}
    p.apply(lambda x, w: relax_op(name)(x, w, **attrs), function, x, w, rounds="often")


def averaged(total, count, dtype):
    return total / count if is_float(dtype) else np.sign(total) * (abs(total) // count)


def summable(x):
    return x if is_float(x.dtype) or x.dtype == "uint64" else x.astype("int64")


@recipe(*(f"nn.{kind}_pool{rank}d" for kind in ("max", "avg") for rank in RANKS))
def pool(p, name):
    rank = int(name[-2])
    x, plain, layout, shape = image(p, rank)
    size, strides, dilation, padding = windows(p, rank)
    ceil, with_padding = p.chance(0.3), p.chance(0.5)
    out_layout = p.choice(layout, random_layout(p, plain, shape[1]))
    counts = []
    for n, k, s, d, before, after in zip(
        shape[2:], size, strides, dilation, padding[:rank], padding[rank:], strict=True
    ):
        room = n + before + after - (k - 1) * d - 1
        count = (math.ceil if ceil else math.floor)(room / s) + 1
        counts.append(count - (ceil and (count - 1) * s >= n + before))
        if room < 0:
            raise Rejected("the window is larger than the image")
    beyond = padding[:rank] + [after + 2 for after in padding[rank:]]

    def stacked(x, fill, edges=beyond):
        return np.stack([tap for _, tap in taps(x, size, strides, dilation, edges, fill, counts)])

    def function(x):
        x = from_layout(x, plain, layout)
        if "max" in name:
            result = stacked(x, extreme(np.max, x[:0])).max(0)
        else:
            pads = [(0, 0), (0, 0), *zip(padding[:rank], padding[rank:], strict=True)]
            counted = np.pad(np.ones_like(summable(x)), pads, constant_values=with_padding)
            count = np.maximum(stacked(counted, 0, [0] * rank + [2] * rank).sum(0), 1)
            result = averaged(stacked(summable(x), 0).sum(0), count, x.dtype)
        return to_layout(result, plain, out_layout)

    attrs = size, strides, padding, dilation, ceil, with_padding, layout, out_layout
    p.apply(
        lambda x: relax_op(name)(x, *attrs),
        function,
        x,
        rounds="often" if "avg" in name else "never",
    )


@recipe(*(f"nn.adaptive_avg_pool{rank}d" for rank in RANKS))
def adaptive_pool(p, name):
    x, plain, layout, shape = image(p, int(name[-2]))
    size = [p.choice(1, 1, 2, 3) for _ in shape[2:]]

    def function(x):
        x = summable(from_layout(x, plain, layout))
        result = np.empty([*shape[:2], *size], x.dtype)
        for at in np.ndindex(*size):
            box = [
                slice(i * n // m, -(-(i + 1) * n // m))
                for i, n, m in zip(at, shape[2:], size, strict=True)
            ]
            cell = x[(..., *box)].reshape(*shape[:2], -1)
            result[(..., *at)] = averaged(cell.sum(-1), cell.shape[-1], x.dtype)
        return to_layout(result, plain, layout)

    p.apply(lambda x: relax_op(name)(x, size, layout), function, x, rounds="often")


@recipe("image.resize2d", "image.resize3d")
def resize(p, name):
    x, plain, layout, shape = image(p, int(name[-2]), finite=True)
    size = [p.choice(4, 1, 3, 2 * n) for n in shape[2:]]
    linear = is_float(x.dtype) and p.chance(0.7)
    mode = p.choice("half_pixel", "align_corners", "asymmetric") if linear else "asymmetric"

    def function(x):
        x = from_layout(x, plain, layout)
        for axis, (n, m) in enumerate(zip(shape[2:], size, strict=True), start=2):
            i = np.arange(m)
            at = {
                "half_pixel": (i + 0.5) * n / m - 0.5,
                "align_corners": i * (n - 1) / max(m - 1, 1),
            }.get(mode, i * n / m)
            if linear:
                x = np.apply_along_axis(
                    lambda row, at=at: np.interp(at, range(len(row)), row), axis, x
                )
            else:
                x = x.take(i * n // m, axis)
        return to_layout(x, plain, layout)

    attrs = None, layout, "linear" if linear else "nearest_neighbor", mode, "floor"
    p.apply(
        lambda x: relax_op(name)(x, size, *attrs),
        function,
        x,
        rounds="often" if linear else "never",
    )


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@recipe("nn.softmax", "nn.log_softmax", "softmax")
def softmax(p, name):
    x = p.operand(dtypes=FLOATS, ranks=range(1, 5))
    name, axis = (name, p.axis(x.ndim)) if name.startswith("nn.") else ("nn.softmax", -1)
    finish = np.exp if name == "nn.softmax" else np.asarray
    p.apply(
        lambda x: relax_op(name)(x, axis), lambda x: finish(log_softmax(x, axis)), x, rounds="often"
    )


@recipe(*(f"nn.{kind}_norm" for kind in ("layer", "rms", "group", "instance", "batch")))
def norm(p, name):
    x = p.operand(dtypes=FLOATS, ranks=range(3 if name[3] in "gi" else 2, 5), empty=False)
    over_axes = name in ("nn.layer_norm", "nn.rms_norm")
    axes = list(range(p.random.randrange(x.ndim) if over_axes else 2, x.ndim))
    shape = [x.shape[axis] for axis in axes] if over_axes else [x.shape[1]]
    gamma, beta, mean = (p.operand(shape, x.dtype, finite=True) for _ in range(3))
    variance = p.given(p.numbers.integers(1, 4, shape).astype(x.dtype))
    groups = 2 - x.shape[1] % 2 if name == "nn.group_norm" else x.shape[1]
    training = p.chance(0.3)

    def standard(x, axes):
        center = 0 if name == "nn.rms_norm" else x.mean(tuple(axes), keepdims=True)
        return (x - center) / np.sqrt(((x - center) ** 2).mean(tuple(axes), keepdims=True) + 0.25)

    def function(x, gamma, beta, mean, variance):
        if over_axes:
            return standard(x, axes) * gamma + (0 if name == "nn.rms_norm" else beta)
        g, b, m, v = (
            each.reshape(-1, *[1] * (x.ndim - 2)) for each in (gamma, beta, mean, variance)
        )
        if name != "nn.batch_norm":
            return standard(x.reshape(len(x), groups, -1), [2]).reshape(x.shape) * g + b
        if not training:
            return [(x - m) / np.sqrt(v + 0.25) * g + b, mean, variance]
        rest = (0, *axes)
        return [standard(x, rest) * g + b, (mean + x.mean(rest)) / 2, (variance + x.var(rest)) / 2]

    call = {
        "nn.layer_norm": lambda x, g, b, *_: op.nn.layer_norm(x, g, b, axes, 0.25),
        "nn.rms_norm": lambda x, g, *_: op.nn.rms_norm(x, g, axes, 0.25),
        "nn.group_norm": lambda x, g, b, *_: op.nn.group_norm(x, g, b, groups, 1, axes, 0.25),
        "nn.instance_norm": lambda x, g, b, *_: op.nn.instance_norm(x, g, b, 1, axes, 0.25),
        "nn.batch_norm": lambda *xs: op.nn.batch_norm(
            *xs, 1, 0.25, momentum=0.5, training=training
        ),
    }[name]
    if not is_float(x.dtype):
        raise Rejected("not a float")
    p.apply(call, function, x, gamma, beta, mean, variance, rounds="often")


@recipe("nn.attention", "nn.attention_bias")
def attention(p, name):
    q = p.operand(dtypes=FLOATS, ranks=[4], empty=False, spelled=True, finite=True)
    if not is_float(q.dtype):
        raise Rejected("not a float")
    batch, queries, heads, features = q.shape
    keys, shared = queries + p.choice(0, 3), p.choice(heads, 1)
    shapes = [[batch, keys, shared, features], [batch, keys, shared, p.choice(features, 5)]]
    operands = [p.operand(shape, q.dtype, spelled=True, finite=True) for shape in shapes]
    if name == "nn.attention_bias":
        operands.append(p.operand([1, heads, queries, keys], q.dtype, static=True, finite=True))
    causal = p.choice(None, "TopLeft", "BottomRight")
    window = p.choice(None, 2) if causal else None
    scale = p.choice(None, 0.125)

    def function(q, k, v, bias=0):
        k, v = (x.repeat(heads // shared, 2) for x in (k, v))
        scores = contract("bihf,bjhf->bhij", q, k) * (scale or features**-0.5) + bias
        behind = (
            np.arange(queries)[:, None]
            + (causal == "BottomRight") * (keys - queries)
            - np.arange(keys)
        )
        if causal:
            scores = np.where((behind >= 0) & (behind < (window or keys)), scores, -np.inf)
        return contract("bhij,bjhf->bihf", np.exp(log_softmax(scores, -1)), v)

    attrs = {
        "scale": scale and tirx.const(scale, "float32"),
        "causal_mask": causal,
        "window_size": window,
    }
    p.apply(lambda *xs: op.nn.attention(*xs, **attrs), function, q, *operands, rounds="often")


@recipe("nn.nll_loss", "nn.cross_entropy_with_logits")
def loss(p, name):
    x = p.operand(dtypes=FLOATS, ranks=[2], empty=False, spelled=True)
    if not is_float(x.dtype):
        raise Rejected("not a float")
    if name == "nn.cross_entropy_with_logits":
        labels = p.operand(x.shape, x.dtype, spelled=True)
        return p.apply(
            relax_op(name), lambda x, y: -(x * y).sum() / len(x), x, labels, rounds="often"
        )
    targets = p.given(p.numbers.integers(0, x.shape[1], x.shape[:1]), spelled=True)
    weights = p.given(p.numbers.integers(1, 4, x.shape[1:]).astype(x.dtype), spelled=True)
    reduction = p.choice("mean", "sum", "none")

    def function(x, targets, weights):
        weight = np.where(targets == 1, 0, weights[targets])
        each = np.where(targets == 1, 0, -x[np.arange(len(x)), targets] * weight)
        return {"none": each, "sum": each.sum(), "mean": each.sum() / weight.sum()}[reduction]

    return p.apply(
        lambda *xs: op.nn.nll_loss(*xs, reduction, 1), function, x, targets, weights, rounds="often"
    )
