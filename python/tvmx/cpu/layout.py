"""The rule that puts convolutions in channels-last layout, where their vectors are contiguous."""

from tvm import ir

from tvmx.kernel.index import estimate
from tvmx.transform.merge_views import inverse
from tvmx.transform.rewriter import Graph, op_name, shape_of, tensor_dtype, with_args

_CONVOLUTIONS = ("relax.nn.conv1d", "relax.nn.conv2d", "relax.nn.conv3d")
# An image with so few channels is read where it is: transposing it would fill no vector.
MAX_IMAGE_CHANNELS = 4


def channels_last(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """Wrap a convolution in transposes. The other rules cancel those between layers."""
    if op_name(call) not in _CONVOLUTIONS or tensor_dtype(call) != "float32":
        return None
    (data, weight), layout = call.args, str(call.attrs.data_layout)
    if layout not in ("NCW", "NCHW", "NCDHW") or call.attrs.out_layout != layout:
        return None
    axes = [0, *range(2, len(layout)), 1]
    wanted = "".join(layout[axis] for axis in axes)
    is_image = call.attrs.groups == 1 and estimate(shape_of(data)[1]) <= MAX_IMAGE_CHANNELS
    if not is_image or graph.producer(data, "relax.permute_dims") is not None:
        data, layout = graph.permute(data, axes), wanted
    moved = with_args(call, [data, weight], data_layout=layout, out_layout=wanted)
    return graph.permute(graph.emit(moved), inverse(axes))
