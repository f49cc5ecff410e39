"""Rules that move transposes and reshapes towards the outputs.

There they meet and cancel, and the operators that they leave behind fuse with their producers.
"""

import itertools
import operator

from tvm import ir, relax, tirx

from tvmx.kernel.index import Index, estimate, is_static, product, same, same_shape
from tvmx.transform.merge_views import inverse, moves_no_data, permutation
from tvmx.transform.rewriter import Graph, is_constant, op_name, shape_of, with_args


def _ops(names: str) -> frozenset[str]:
    return frozenset(f"relax.{name}" for name in names.split())


ELEMENTWISE = _ops(
    "abs add astype ceil clip cos divide equal erf exp floor greater greater_equal isnan less "
    "less_equal log maximum minimum multiply negative not_equal power round rsqrt sigmoid sign sin "
    "sqrt square subtract tanh where nn.gelu nn.gelu_tanh nn.leakyrelu nn.relu nn.selu nn.silu "
    "nn.softplus"
)
_REDUCTIONS = _ops("max mean min prod std sum variance")
_SOFTMAXES = _ops("nn.softmax nn.log_softmax")
_WITH_LAYOUT = _ops(
    "image.resize2d nn.adaptive_avg_pool1d nn.adaptive_avg_pool2d nn.adaptive_avg_pool3d "
    "nn.avg_pool1d nn.avg_pool2d nn.avg_pool3d nn.max_pool1d nn.max_pool2d nn.max_pool3d"
)


def sink_through_elementwise(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    if op_name(call) not in ELEMENTWISE:
        return None
    shape = shape_of(call)
    whole = [x for x in call.args if _is_tensor(x) and same_shape(shape_of(x), shape)]
    for x in whole:
        if (view := graph.producer(x, "relax.permute_dims")) is not None:
            axes = permutation(view)
            if all(_unpermutes_freely(graph, arg, axes) for arg in call.args):
                operands = [_unpermute(graph, arg, axes) for arg in call.args]
                return graph.permute(graph.emit(with_args(call, operands)), axes)
    # The operator takes the shape of its newest operand, whose producer it can fuse with.
    views = [graph.producer(x, "relax.reshape") for x in whole]
    sources = [x if view is None else view.args[0] for x, view in zip(whole, views, strict=True)]
    if sources and not same_shape(source := shape_of(graph.newest(sources)), shape):
        shapes = [_shape_before_reshape(arg, shape, source) for arg in call.args if _is_tensor(arg)]
        if all(own is not None for own in shapes) and same(product(source), product(shape)):
            operands = [
                graph.reshape(x, shapes.pop(0) or ()) if _is_tensor(x) else x for x in call.args
            ]
            return graph.reshape(graph.emit(with_args(call, operands)), shape)
    return None


def sink_interleaving_reshape(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """Work on the dimensions that a reshape merges, where merging them would cost a transpose.

    A group norm is written on [batch, group, rest], and would else leave channels-last layout.
    """
    name = op_name(call)
    if name not in ELEMENTWISE and name not in _REDUCTIONS:
        return None
    shape = shape_of(call if name in ELEMENTWISE else call.args[0])
    tensors = [x for x in call.args if _is_tensor(x)]
    whole = [x for x in tensors if same_shape(shape_of(x), shape) and not is_constant(x)]
    views = [graph.producer(x, "relax.reshape") for x in whole]
    sources = [view.args[0] for view in views if view is not None]
    permuted = [x for x in sources if graph.producer(x, "relax.permute_dims") is not None]
    if not whole or len(permuted) < len(whole):
        return None
    factors = _common_factors(shape_of(permuted[0]), shape)
    if factors is None or all(len(group) == 1 for group in factors):
        return None

    def refined(x: ir.Expr) -> ir.Expr:
        if not _is_tensor(x) or x.ty.ndim == 0:
            return x
        pairs = zip(_with_rank(x, len(shape)), factors, strict=True)
        return graph.reshape(x, [1 if is_static(n, 1) else f for n, group in pairs for f in group])

    attrs = {}
    if name in _REDUCTIONS and call.attrs.axis is not None:
        owners = [dim for dim, group in enumerate(factors) for _ in group]
        reduced = {axis % len(shape) for axis in call.attrs.axis}
        attrs["axis"] = [axis for axis, owner in enumerate(owners) if owner in reduced]
    moved = graph.emit(with_args(call, list(map(refined, call.args)), **attrs))
    return graph.reshape(moved, shape_of(call))


def _common_factors(old: list[Index], new: list[Index]) -> list[list[int]] | None:
    """Cut each new dimension where an old one ends, if the sizes are static and allow it."""
    if not all(map(is_static, [*old, *new])):
        return None
    ends = [
        list(itertools.accumulate(map(estimate, s), operator.mul, initial=1)) for s in (old, new)
    ]
    cuts = sorted({*ends[0], *ends[1]})
    if ends[0][-1] != ends[1][-1] or any(later % cut for cut, later in itertools.pairwise(cuts)):
        return None
    return [
        [later // cut for cut, later in itertools.pairwise(cuts) if start <= cut < stop] or [1]
        for start, stop in itertools.pairwise(ends[1])
    ]


def sink_reshape_through_softmax(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """Importers flatten the leading dimensions around a softmax, which hides attention."""
    if op_name(call) not in _SOFTMAXES or (call.attrs.axis + 1) % max(call.ty.ndim, 1):
        return None
    view = graph.producer(call.args[0], "relax.reshape")
    if view is None or not same_shape(shape_of(view.args[0])[-1:], shape_of(call)[-1:]):
        return None
    return graph.reshape(graph.emit(with_args(call, view.args[:1], axis=-1)), shape_of(call))


def sink_permute_through_concat(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    if op_name(call) != "relax.concat" or call.attrs.axis is None:
        return None
    pieces = graph.definition(call.args[0])
    if not isinstance(pieces, ir.Tuple):
        return None
    views = (graph.producer(piece, "relax.permute_dims") for piece in pieces.fields)
    if (view := next((view for view in views if view is not None), None)) is None:
        return None
    axes = permutation(view)
    if not all(_unpermutes_freely(graph, piece, axes) for piece in pieces.fields):
        return None
    operands = [_unpermute(graph, piece, axes) for piece in pieces.fields]
    return graph.permute(graph.emit(relax.op.concat(operands, axes[call.attrs.axis])), axes)


def sink_permute_by_renaming_axes(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """Sink a transpose through an operator that names the axes it works on."""
    name = op_name(call)
    if name is None or not call.args or not _is_tensor(call):
        return None
    if (view := graph.producer(call.args[0], "relax.permute_dims")) is None:
        return None
    axes, attrs = permutation(view), call.attrs
    operands, rank = [view.args[0], *call.args[1:]], len(axes)
    if name in _REDUCTIONS:
        reduced = range(rank) if attrs.axis is None else [axes[axis] for axis in attrs.axis]
        moved = with_args(call, operands, axis=sorted(reduced))
        if not attrs.keepdims:
            kept = [axis for axis in axes if axis not in reduced]
            axes = [sorted(kept).index(axis) for axis in kept]
    elif name in _SOFTMAXES and axes[attrs.axis] == rank - 1:
        moved = with_args(call, operands, axis=-1)
    elif name == "relax.nn.prelu":
        moved = with_args(call, operands, axis=axes[attrs.axis])
    elif name == "relax.nn.pad":
        widths = [attrs.pad_width[2 * dim + side] for dim in inverse(axes) for side in (0, 1)]
        moved = with_args(call, operands, pad_width=widths)
    elif name == "relax.strided_slice" and isinstance(call.args[1], ir.Tuple):
        sliced = [tirx.IntImm("int64", axes[int(axis)]) for axis in call.args[1].fields]
        moved = with_args(call, [view.args[0], ir.Tuple(sliced), *call.args[2:]])
    elif name in _WITH_LAYOUT and getattr(attrs, "out_layout", attrs.layout) == attrs.layout:
        layout = "".join(str(attrs.layout)[dim] for dim in inverse(axes))
        if layout not in ("NWC", "NHWC", "NDHWC"):
            return None
        layouts = [key for key in ("layout", "out_layout") if hasattr(attrs, key)]
        moved = with_args(call, operands, **dict.fromkeys(layouts, layout))
    else:
        return None
    return graph.permute(graph.emit(moved), axes)


def _is_tensor(expr: ir.Expr) -> bool:
    return isinstance(expr.ty, relax.TensorType)


def _with_rank(x: ir.Expr, rank: int) -> list[Index]:
    return [1] * (rank - x.ty.ndim) + shape_of(x)


def _unpermutes_freely(graph: Graph, x: ir.Expr, axes: list[int]) -> bool:
    """Whether undoing a permutation on an operand adds no transpose at run time."""
    if (
        not _is_tensor(x)
        or is_constant(x)
        or moves_no_data(_with_rank(x, len(axes)), inverse(axes))
    ):
        return True
    view = graph.producer(x, "relax.permute_dims")
    if view is None or x.ty.ndim != len(axes):
        return False
    return moves_no_data(shape_of(view.args[0]), [permutation(view)[a] for a in inverse(axes)])


def _unpermute(graph: Graph, x: ir.Expr, axes: list[int]) -> ir.Expr:
    if not _is_tensor(x) or x.ty.ndim == 0:
        return x
    return graph.permute(graph.reshape(x, _with_rank(x, len(axes))), inverse(axes))


def _shape_before_reshape(
    x: ir.Expr, shape: list[Index], source: list[Index]
) -> list[Index] | None:
    """The shape in which an operand meets `source` as it meets that tensor reshaped to `shape`."""
    own = shape_of(x)
    if same_shape(own, shape):
        return source
    while own and is_static(own[0], 1):
        own = own[1:]
    trailing = len(own) <= len(source) and same_shape(
        shape[::-1][: len(own)], source[::-1][: len(own)]
    )
    return own if trailing else None
