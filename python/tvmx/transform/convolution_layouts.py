"""Rules that put convolutions in channels-last layout, where their vectors are contiguous."""

from collections.abc import Collection

from tvm import ir

from tvmx.kernel.index import estimate
from tvmx.transform.merge_views import inverse
from tvmx.transform.rewriter import Graph, op_name, shape_of, tensor_dtype, with_args

TRANSPOSED = [f"relax.nn.conv{rank}d_transpose" for rank in (1, 2, 3)]
_CONVOLUTIONS = [*(name.removesuffix("_transpose") for name in TRANSPOSED), *TRANSPOSED]
CHANNELS_FIRST = ("NCW", "NCHW", "NCDHW")
# An image with so few channels is read where it is: transposing it would fill no vector.
MAX_IMAGE_CHANNELS = 4


def channels_last(
    graph: Graph, call: ir.Expr, dtypes: Collection[str] = ("float32",)
) -> ir.Expr | None:
    """Wrap a convolution in transposes. The other rules cancel those between layers."""
    if op_name(call) not in _CONVOLUTIONS or tensor_dtype(call) not in dtypes:
        return None
    (data, weight), layout = call.args, str(call.attrs.data_layout)
    if layout not in CHANNELS_FIRST or call.attrs.out_layout != layout:
        return None
    axes = to_channels_last(len(layout) - 2)
    wanted = "".join(layout[axis] for axis in axes)
    is_image = estimate(shape_of(data)[1]) <= MAX_IMAGE_CHANNELS
    is_in_place = is_image and graph.producer(data, "relax.permute_dims") is None
    if is_in_place and estimate(shape_of(call)[1]) <= MAX_IMAGE_CHANNELS:
        return None  # a filter from image to image, whose vectors are best along its rows
    if not is_in_place or call.attrs.groups != 1:
        data, layout = graph.permute(data, axes), wanted
    moved = with_args(call, [data, weight], data_layout=layout, out_layout=wanted)
    return graph.permute(graph.emit(moved), inverse(axes))


def to_channels_last(rank: int) -> list[int]:
    """The permutation, for an image with so many spatial axes."""
    return [0, *range(2, 2 + rank), 1]
