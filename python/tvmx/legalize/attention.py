"""Attention over (batch, sequence, head, feature) tensors, with grouped heads and masks."""

import math
from collections.abc import Callable

from tvm import te, tirx
from tvm.ir import Expr

from tvmx.legalize.normalization import softmax_along
from tvmx.legalize.scalars import index, like, wide
from tvmx.legalize.stages import broadcast_read, fold, same, static
from tvmx.legalize.table import Op, kernel

# The conditions under which a query (first argument) sees a key.
Mask = Callable[[Expr, Expr], list[Expr]]


@kernel("nn.attention", "nn.attention_bias")
def attention(
    op: Op, q: te.Tensor, k: te.Tensor, v: te.Tensor, bias: te.Tensor | None = None
) -> te.Tensor:
    return _attend(op, q, k, v, bias, lambda i, j: _band(op, i, j, q.shape[1], k.shape[1]))


@kernel("nn.attention_var_len")
def packed_attention(
    op: Op, q: te.Tensor, k: te.Tensor, v: te.Tensor, *packing: te.Tensor
) -> te.Tensor:
    """Sequences lie end to end, and a query sees the keys of its own."""
    q_starts, k_starts = packing[:2]
    sequences = tirx.min(q_starts.shape[0], k_starts.shape[0]) - 1

    def sequence_of(i: Expr) -> Expr:
        return fold("sum", [sequences - 1], lambda s: (q_starts(s + 1) <= i).astype("int64"))

    sequence = te.compute([q.shape[1]], sequence_of, name="sequence")

    def mask(i: Expr, j: Expr) -> list[Expr]:
        q_start, q_end, k_start, k_end = (
            starts(sequence(i) + n).astype("int64")
            for starts in (q_starts, k_starts)
            for n in (0, 1)
        )
        band = _band(op, i - q_start, j - k_start, q_end - q_start, k_end - k_start)
        return [k_start <= j, j < k_end, *band]

    return _attend(op, q, k, v, None, mask)


def _band(op: Op, query: Expr, key: Expr, queries: Expr, keys: Expr) -> list[Expr]:
    causal, window = op.attrs.causal_mask, op.attrs.window_size
    if causal not in (None, "TopLeft", "BottomRight"):
        raise ValueError(f"causal_mask must be 'TopLeft' or 'BottomRight', not {causal!r}")
    diagonal = query + (tirx.abs(keys - queries) if causal == "BottomRight" else 0)
    conditions = [] if causal is None else [key <= diagonal]
    return conditions if window is None else [*conditions, diagonal - index(int(window)) < key]


def _attend(
    op: Op, q: te.Tensor, k: te.Tensor, v: te.Tensor, bias: te.Tensor | None, mask: Mask
) -> te.Tensor:
    batch, queries, heads, features = q.shape
    keys = k.shape[1]

    def shared(x: te.Tensor, head: Expr) -> Expr:
        return head if same(x.shape[2], heads) else head // (heads // x.shape[2])

    def dot(b: Expr, h: Expr, i: Expr, j: Expr) -> Expr:
        return fold(
            "sum", [features], lambda f: wide(q(b, i, h, f)) * wide(k(b, j, shared(k, h), f))
        )

    dots = te.compute([batch, heads, queries, keys], dot, name="dots")
    if op.attrs.scale is not None:
        scale = tirx.const(op.attrs.scale.value, dots.dtype)
    elif (size := static(features)) is not None:
        scale = tirx.const(max(size, 1) ** -0.5, dots.dtype)
    else:
        scale = tirx.rsqrt(features.astype(dots.dtype))

    def score(*at: Expr) -> Expr:
        value = dots(*at) * scale
        if bias is not None:
            value += broadcast_read(bias, at).astype(value.ty)
        visible = mask(*at[2:])
        return tirx.Select(tirx.all(*visible), value, like(value, -math.inf)) if visible else value

    weights = softmax_along(te.compute(dots.shape, score, name="scores"), -1)

    def mix(b: Expr, i: Expr, h: Expr, f: Expr) -> Expr:
        return fold("sum", [keys], lambda j: weights(b, h, i, j) * wide(v(b, j, shared(v, h), f)))

    return te.compute(op.shape, mix, name="attention")
