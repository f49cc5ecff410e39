"""Convolutions and their transposes, in any rank and layout."""

from tvm import te, tirx
from tvm.ir import Expr

from tvmx.legalize.layouts import Axes, Image, Layout
from tvmx.legalize.linear_algebra import multiply_as
from tvmx.legalize.stages import fold, same
from tvmx.legalize.table import Op, kernel


@kernel("nn.conv1d", "nn.conv2d", "nn.conv3d")
def convolution(op: Op, data: te.Tensor, weight: te.Tensor) -> te.Tensor:
    image, taps = Image(data, op.attrs.data_layout), Image(weight, op.attrs.kernel_layout)
    out = Layout(op.attrs.out_layout)
    axes = image.layout.spatial
    stride, dilation, before, after = window_attrs(op, axes)
    padded = {a: image.extents[a] + (before[a] + after[a]) for a in axes if before[a] or after[a]}
    if padded:
        image = image.padded(before, padded, tirx.const(0, data.dtype))
    group_inputs = taps.extents["I"]
    group_outputs = taps.extents["O"] // op.attrs.groups

    def term(at: Axes, channel: Expr, *offsets: Expr) -> Expr:
        tap = dict(zip(axes, offsets, strict=True))
        source = {a: at[a] * stride[a] + tap[a] * dilation[a] for a in axes}
        source |= {"N": at["N"], "C": _group(op, at, group_outputs) * group_inputs + channel}
        return multiply_as(op.dtype, image(source), taps(tap | {"O": at["C"], "I": channel}))

    box = [group_inputs, *(taps.extents[a] for a in axes)]
    return out.compute(op.shape, lambda at: fold("sum", box, lambda *k: term(at, *k)), op.name)


@kernel("nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose")
def transposed_convolution(op: Op, data: te.Tensor, weight: te.Tensor) -> te.Tensor:
    """Spread the input `stride` apart, then convolve it with the mirrored kernel."""
    image, taps = Image(data, op.attrs.data_layout), Image(weight, op.attrs.kernel_layout)
    out = Layout(op.attrs.out_layout)
    axes = image.layout.spatial
    stride, dilation, before, _ = window_attrs(op, axes)
    reach = {a: (taps.extents[a] - 1) * dilation[a] for a in axes}

    def spread_value(at: Axes) -> Expr:
        place = {a: at[a] + before[a] - reach[a] for a in axes}
        hits = [place[a] % stride[a] == 0 for a in axes if stride[a] > 1]
        for a in axes:
            hits += [place[a] >= 0, place[a] < image.extents[a] * stride[a]]
        value = image(at | {a: place[a] // stride[a] for a in axes})
        return tirx.if_then_else(tirx.all(*hits), value, tirx.const(0, data.dtype))

    extents = out.extents(op.shape)
    spread = image.resized({a: extents[a] + reach[a] for a in axes}, spread_value, "spread")
    group_inputs = taps.extents["I"] // op.attrs.groups
    group_outputs = taps.extents["O"]

    def term(at: Axes, channel: Expr, *offsets: Expr) -> Expr:
        tap = dict(zip(axes, offsets, strict=True))
        group = _group(op, at, group_outputs)
        source = {a: at[a] + tap[a] * dilation[a] for a in axes}
        source |= {"N": at["N"], "C": group * group_inputs + channel}
        mirrored = {a: taps.extents[a] - 1 - tap[a] for a in axes}
        mirrored |= {"I": source["C"], "O": at["C"] - group * group_outputs}
        return multiply_as(op.dtype, spread(source), taps(mirrored))

    box = [group_inputs, *(taps.extents[a] for a in axes)]
    return out.compute(op.shape, lambda at: fold("sum", box, lambda *k: term(at, *k)), op.name)


def window_attrs(op: Op, axes: list[str]) -> list[dict[str, int]]:
    """Return the strides, the dilation and the padding before and after, keyed by axis."""
    padding = list(op.attrs.padding)
    lists = op.attrs.strides, op.attrs.dilation, padding[: len(axes)], padding[len(axes) :]
    return [dict(zip(axes, map(int, values), strict=True)) for values in lists]


def _group(op: Op, at: Axes, group_outputs: Expr) -> Expr | int:
    if op.attrs.groups == 1:
        return 0
    return at["C"] if same(group_outputs, 1) else at["C"] // group_outputs
