"""Rules that put convolutions in channels-last layout, where their vectors are contiguous."""

from collections.abc import Collection

from tvm import ir, relax

from tvmx.kernel.index import estimate, is_static, product
from tvmx.transform.merge_views import inverse
from tvmx.transform.rewriter import Graph, op_name, shape_of, tensor_dtype, with_args

_PLAIN = (relax.op.nn.conv1d, relax.op.nn.conv2d, relax.op.nn.conv3d)
_TRANSPOSED = [f"relax.nn.conv{rank}d_transpose" for rank in (1, 2, 3)]
_CONVOLUTIONS = [*(name.removesuffix("_transpose") for name in _TRANSPOSED), *_TRANSPOSED]
_CHANNELS_FIRST = ("NCW", "NCHW", "NCDHW")
# An image with so few channels is read where it is: transposing it would fill no vector.
MAX_IMAGE_CHANNELS = 4


def channels_last(
    graph: Graph, call: ir.Expr, dtypes: Collection[str] = ("float32",)
) -> ir.Expr | None:
    """Wrap a convolution in transposes. The other rules cancel those between layers."""
    if op_name(call) not in _CONVOLUTIONS or tensor_dtype(call) not in dtypes:
        return None
    (data, weight), layout = call.args, str(call.attrs.data_layout)
    if layout not in _CHANNELS_FIRST or call.attrs.out_layout != layout:
        return None
    axes = [0, *range(2, len(layout)), 1]
    wanted = "".join(layout[axis] for axis in axes)
    is_image = call.attrs.groups == 1 and estimate(shape_of(data)[1]) <= MAX_IMAGE_CHANNELS
    if not is_image or graph.producer(data, "relax.permute_dims") is not None:
        data, layout = graph.permute(data, axes), wanted
    moved = with_args(call, [data, weight], data_layout=layout, out_layout=wanted)
    return graph.permute(graph.emit(moved), inverse(axes))


def split_transposed_convolution(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """Compute each phase of a strided transposed convolution as channels of a plain one.

    That skips the zeros between the spread-out inputs, which are most of the products.
    """
    if op_name(call) not in _TRANSPOSED or tensor_dtype(call) != "float32":
        return None
    (data, weight), attrs = call.args, call.attrs
    layout, strides = str(attrs.data_layout), [int(stride) for stride in attrs.strides]
    usual = layout in _CHANNELS_FIRST and attrs.kernel_layout == f"IO{layout[2:]}"
    dense = attrs.groups == 1 and set(map(int, attrs.dilation)) == {1}
    inputs, outputs, *sizes = shape_of(weight)
    if not (usual and dense and attrs.out_layout == layout and is_static(product(sizes))):
        return None
    rank, padding = len(strides), [int(width) for width in attrs.padding]
    covered = all(
        extra <= cut for extra, cut in zip(attrs.output_padding, padding[rank:], strict=True)
    )
    taps, rests = zip(*map(divmod, map(estimate, sizes), strides), strict=True)
    if any(rests) or not covered or tensor_dtype(data) != "float32":
        return None

    # [input, output, tap, phase, ...] to [(phase..., output), input, mirrored tap...]
    pairs = [n for pair in zip(taps, strides, strict=True) for n in pair]
    filters = graph.reshape(weight, [inputs, outputs, *pairs])
    tap_axes = range(2, 2 + 2 * rank, 2)
    for axis in tap_axes:
        filters = graph.emit(relax.op.flip(filters, axis))
    filters = graph.permute(filters, [*(axis + 1 for axis in tap_axes), 1, 0, *tap_axes])
    filters = graph.reshape(filters, [product([*strides, outputs]), inputs, *taps])
    phases = graph.emit(_PLAIN[rank - 1](data, filters, padding=[n - 1 for n in taps] * 2))

    last = [0, *range(2, 2 + rank), 1]
    batch, _, *extents = shape_of(phases)
    split = graph.reshape(graph.permute(phases, last), [batch, *extents, *strides, outputs])
    interleaved = [axis for dim in range(1, 1 + rank) for axis in (dim, dim + rank)]
    fine = [product(pair) for pair in zip(extents, strides, strict=True)]
    image = graph.reshape(
        graph.permute(split, [0, *interleaved, 1 + 2 * rank]), [batch, *fine, outputs]
    )
    ends = [start + size for start, size in zip(padding[:rank], shape_of(call)[2:], strict=True)]
    axes = list(range(1, 1 + rank))
    cropped = relax.op.strided_slice(image, axes, padding[:rank], ends, assume_inbound=True)
    return graph.permute(graph.emit(cropped), inverse(last))
