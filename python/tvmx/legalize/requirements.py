"""What each op needs of its operands' shapes, where type inference only rejects a sure mismatch.

A kernel that trusted two symbols to be equal would read out of bounds when they are not.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from tvm import tirx
from tvm.ir import Expr

from tvmx.legalize.elementwise import BROADCASTING
from tvmx.legalize.layouts import Layout
from tvmx.legalize.linear_algebra import einsum_labels
from tvmx.legalize.scatter import values_broadcast
from tvmx.legalize.stages import Rows, broadcast_shape, product, same, static


class Operands(Protocol):
    """The operands of one call, with tuples flattened."""

    attrs: Any
    operands: list[Expr]
    shapes: list[list[Expr]]  # of tensors, or the values of shapes; a scalar's is empty

    def require(self, condition: Expr, complaint: str) -> None:
        """Raise an error, at the latest when the program runs, unless the condition holds."""

    def match(self, operand: int, axis: int, extent: Expr) -> None:
        """Require an axis to have this extent."""

    def broadcast(self, operands: Sequence[int], skip: int = 0) -> None:
        """Make operands broadcast against each other, but for their last `skip` axes."""


Rule = Callable[[Operands], None]

REQUIREMENTS: dict[str, Rule] = {}

# The ops whose result has a negative extent if their input is too small.
SHRINKING = re.compile(r"nn\.(conv|max_pool|avg_pool|pad)|split")


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        REQUIREMENTS.update({f"relax.{name}": rule for name in names})
        return rule

    return register


def _match_all(x: Operands, operand: int, extents: Sequence[Expr]) -> None:
    for axis, extent in enumerate(extents):
        x.match(operand, axis, extent)


def _one_or(x: Operands, extent: Expr, full: Expr) -> None:
    if not same(extent, 1) and not same(extent, full):
        x.require(tirx.any(tirx.EQ(extent, full), extent == 1), f"{extent} is not 1 or {full}")


@_rule(*BROADCASTING)
def _broadcasting(x: Operands) -> None:
    x.broadcast(range(len(x.shapes)))


@_rule("stack", "nn.cross_entropy_with_logits")
def _alike(x: Operands) -> None:
    for operand in range(1, len(x.shapes)):
        _match_all(x, operand, x.shapes[0])


@_rule("concat")
def _alike_across_axis(x: Operands) -> None:
    joined = (x.attrs.axis or 0) % len(x.shapes[0])
    for operand, shape in enumerate(x.shapes):
        for axis in range(len(shape)):
            if axis != joined:
                x.match(operand, axis, x.shapes[0][axis])


@_rule("slice_scatter")
def _slice_scatter(x: Operands) -> None:
    _alike_across_axis(x)
    start, end, step = x.operands[2:]
    x.match(1, x.attrs.axis % len(x.shapes[1]), tirx.ceildiv(end - start, step))


@_rule("reshape")
def _reshape(x: Operands) -> None:
    old, new = map(product, x.shapes)
    if not same(old, new):
        x.require(tirx.EQ(old, new), f"{old} elements cannot become {new}")


@_rule("broadcast_to")
def _broadcast_to(x: Operands) -> None:
    for old, new in zip(*map(reversed, x.shapes), strict=False):
        _one_or(x, old, new)


@_rule("collapse_sum_to", "collapse_sum_like")
def _collapse_sum(x: Operands) -> None:
    for old, new in zip(*map(reversed, x.shapes), strict=False):
        if not same(new, 1) and not same(old, new):
            x.require(tirx.EQ(old, new), f"{old} cannot collapse to {new}")


@_rule("squeeze")
def _squeeze(x: Operands) -> None:
    for axis in x.attrs.axis or ():
        if static(x.shapes[0][axis]) is None:
            x.require(x.shapes[0][axis] == 1, f"axis {axis} is not of length 1")


@_rule("matmul")
def _matmul(x: Operands) -> None:
    x.match(1, max(len(x.shapes[1]) - 2, 0), x.shapes[0][-1])
    x.broadcast([0, 1], skip=2)


@_rule("einsum")
def _einsum(x: Operands) -> None:
    extents: dict[str, Expr] = {}
    inputs, _ = einsum_labels(x.attrs.subscripts, list(map(len, x.shapes)))
    for operand, labels in enumerate(inputs):
        for axis, label in enumerate(labels):
            if static(extent := x.shapes[operand][axis]) != 1:
                x.match(operand, axis, extents.setdefault(label, extent))


@_rule(*(f"nn.conv{rank}d{kind}" for rank in "123" for kind in ("", "_transpose")))
def _convolution(x: Operands) -> None:
    channels = Layout(x.attrs.data_layout).extents(x.shapes[0])["C"]
    taps = Layout(x.attrs.kernel_layout).extents(x.shapes[1])
    transposed = hasattr(x.attrs, "output_padding")
    expected = taps["I"] * (1 if transposed else x.attrs.groups)
    x.require(tirx.EQ(channels, expected), f"the weight is for {expected} channels, not {channels}")
    grouped = taps["I" if transposed else "O"]
    x.require(grouped % x.attrs.groups == 0, f"the groups do not divide {grouped} channels")


@_rule("nn.attention", "nn.attention_bias", "nn.attention_var_len")
def _attention(x: Operands) -> None:
    batch, queries, heads, features = x.shapes[0]
    keys = x.shapes[1][1]
    x.match(1, 3, features)
    for operand in (1, 2):
        _match_all(x, operand, [batch, keys])
        if not same(shared := x.shapes[operand][2], heads):
            x.require(heads % tirx.max(shared, 1) == 0, f"{shared} heads do not divide {heads}")
    if len(x.shapes) == 4:
        for axis, extent in enumerate([batch, heads, queries, keys]):
            if static(x.shapes[3][axis]) != 1:
                x.match(3, axis, extent)


@_rule("nn.layer_norm", "nn.rms_norm")
def _norm_over_axes(x: Operands) -> None:
    for operand in range(1, len(x.shapes)):
        _match_all(x, operand, [x.shapes[0][axis] for axis in x.attrs.axes])


@_rule("nn.batch_norm", "nn.group_norm", "nn.instance_norm")
def _norm_per_channel(x: Operands) -> None:
    axis = x.attrs.channel_axis if hasattr(x.attrs, "channel_axis") else x.attrs.axis
    channels = x.shapes[0][axis]
    for operand in range(1, len(x.shapes)):
        x.match(operand, 0, channels)
    groups = getattr(x.attrs, "num_groups", 1)
    x.require(channels % groups == 0, f"{groups} groups do not divide {channels} channels")


@_rule("nn.prelu", "quantize", "dequantize")
def _per_axis_or_shared(x: Operands) -> None:
    for operand in range(1, len(x.shapes)):
        if static(product(x.shapes[operand])) != 1:
            x.match(operand, 0, x.shapes[0][x.attrs.axis])


@_rule("nn.nll_loss")
def _nll_loss(x: Operands) -> None:
    _targets_fit(x, first=0)


@_rule("grad.nll_loss_backward")
def _nll_loss_backward(x: Operands) -> None:
    _targets_fit(x, first=1)


def _targets_fit(x: Operands, first: int) -> None:
    samples = list(x.shapes[first])
    classes = samples.pop(min(1, len(samples) - 1))
    _match_all(x, first + 1, samples)
    if len(x.shapes) > first + 2:
        x.match(first + 2, 0, classes)


@_rule("gather_elements", "scatter_elements")
def _along_axis(x: Operands) -> None:
    data, indices = x.shapes[:2]
    for axis, (available, used) in enumerate(zip(data, indices, strict=True)):
        if axis != x.attrs.axis % len(data):
            x.require(used <= available, f"the indices are longer than the data on axis {axis}")
    if len(x.shapes) > 2:
        _match_all(x, 2, indices)


def _not_empty(x: Operands, extents: Iterable[Expr]) -> None:
    for extent in extents:
        x.require(extent > 0, "it cannot read from an empty axis")


@_rule("take")
def _take(x: Operands) -> None:
    if x.attrs.mode in ("clip", "wrap"):
        has_something = x.shapes[0][x.attrs.axis or 0] > 0
        x.require(tirx.any(has_something, product(x.shapes[1]) == 0), "the axis is empty")


@_rule("nn.pad")
def _pad(x: Operands) -> None:
    widths = list(x.attrs.pad_width)
    if x.attrs.pad_mode != "constant":
        _not_empty(x, (n for a, n in enumerate(x.shapes[0]) if max(widths[2 * a : 2 * a + 2]) > 0))


@_rule("image.resize2d", "image.resize3d")
def _resize(x: Operands) -> None:
    layout = Layout(x.attrs.layout)
    _not_empty(x, (layout.extents(x.shapes[0])[axis] for axis in layout.spatial))


@_rule("median")
def _median(x: Operands) -> None:
    _not_empty(x, Rows(x.shapes[0], x.attrs.axis).extents)


@_rule("topk")
def _topk(x: Operands) -> None:
    extent = x.shapes[0][x.attrs.axis]
    x.require(extent >= x.attrs.k, f"an axis of length {extent} has no top {x.attrs.k}")


@_rule("image.grid_sample")
def _grid_sample(x: Operands) -> None:
    x.match(1, 0, Layout(x.attrs.layout).extents(x.shapes[0])["N"])


@_rule("multinomial_from_uniform")
def _multinomial(x: Operands) -> None:
    x.match(2, 0, x.shapes[1][0])


@_rule("gather_nd")
def _gather_nd(x: Operands) -> None:
    _match_all(x, 1, x.shapes[0][: x.attrs.batch_dims])


@_rule("index_tensor")
def _index_tensor(x: Operands) -> None:
    x.broadcast(range(1, len(x.shapes)))


@_rule("index_put")
def _index_put(x: Operands) -> None:
    x.broadcast(range(1, len(x.shapes) - 1))
    places, values = broadcast_shape(x.shapes[1:-1]), x.shapes[-1]
    if not values_broadcast(values, places):
        x.require(tirx.EQ(product(values), product(places)), "the values do not fit the indices")


@_rule("reverse_sequence")
def _reverse_sequence(x: Operands) -> None:
    x.match(1, 0, x.shapes[0][x.attrs.batch_axis])
