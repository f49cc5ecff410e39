"""A rule that stores a convolution's weights in the order in which a block's threads read them."""

from tvm import ir

from tvmx.transform.rewriter import Graph, is_constant, op_name, with_args

_CONVOLUTIONS = ("relax.nn.conv1d", "relax.nn.conv2d", "relax.nn.conv3d")


def outputs_last(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """Put the taps of constant weights in the image's order, and the output channels last."""
    if op_name(call) not in _CONVOLUTIONS or not is_constant(call.args[1]):
        return None
    (data, weight), attrs = call.args, call.attrs
    layout = str(attrs.kernel_layout)
    wanted = str(attrs.data_layout).replace("N", "").replace("C", "I") + "O"
    if not attrs.out_layout.endswith("C") or layout == wanted or sorted(layout) != sorted(wanted):
        return None
    moved = graph.permute(weight, [layout.index(axis) for axis in wanted])
    return graph.emit(with_args(call, [data, moved], kernel_layout=wanted))
