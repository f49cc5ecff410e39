"""Rules that shorten chains of reshapes and transposes, towards a reshape and then a transpose."""

from collections.abc import Sequence

from tvm import ir

from tvmx.kernel.index import Index, estimate, is_static, product, same, same_shape
from tvmx.transform.rewriter import Graph, op_name, shape_of


def permutation(call: ir.Call) -> list[int]:
    """The axes of a `permute_dims`, spelt out."""
    rank, axes = call.ty.ndim, call.attrs.axes
    return list(reversed(range(rank))) if axes is None else [int(axis) % rank for axis in axes]


def inverse(axes: Sequence[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def moves_no_data(shape: Sequence[Index], axes: Sequence[int]) -> bool:
    """Whether a permutation moves only dimensions of extent 1."""
    moved = [axis for axis in axes if not is_static(shape[axis], 1)]
    return moved == sorted(moved)


def merge_permutes(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    if op_name(call) != "relax.permute_dims":
        return None
    x, axes = call.args[0], permutation(call)
    if (inner := graph.producer(x, "relax.permute_dims")) is not None:
        return graph.permute(inner.args[0], [permutation(inner)[axis] for axis in axes])
    return graph.reshape(x, shape_of(call)) if moves_no_data(shape_of(x), axes) else None


def merge_reshapes(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    if op_name(call) != "relax.reshape":
        return None
    x, shape = call.args[0], shape_of(call)
    if same_shape(shape_of(x), shape):
        return x
    # A reshape to another size fails at run time, and must go on failing.
    if not same(product(shape_of(x)), product(shape)):
        return None
    inner = graph.producer(x, "relax.reshape")
    if inner is not None and same(product(shape_of(inner.args[0])), product(shape)):
        return graph.reshape(inner.args[0], shape)
    if (inner := graph.producer(x, "relax.permute_dims")) is not None:
        return _reshape_first(graph, inner, shape)
    return None


def _reshape_first(graph: Graph, permute: ir.Call, shape: list[Index]) -> ir.Expr | None:
    """Swap a transpose and a reshape, if each run of merged dimensions is one in the source too."""
    source, axes = permute.args[0], permutation(permute)
    extents = shape_of(source)
    real = [axis for axis, extent in enumerate(extents) if not is_static(extent, 1)]
    pending = [axis for axis in axes if axis in real]
    # For each new dimension, the source dimension that it is cut from.
    homes: list[int] = []
    run: list[int] = []
    have: Index = 1
    taken: Index = 1
    for extent in shape:
        if same(have, taken) and not is_static(extent, 1):
            run, have, taken = [], 1, 1
        taken = product([taken, extent])
        while pending and (estimate(have) < estimate(taken) or not (run or is_static(extent, 1))):
            run.append(pending.pop(0))
            have = product([have, extents[run[-1]]])
        if run and run != real[real.index(run[0]) :][: len(run)]:
            return None
        homes.append(run[0] if run else -1)
    if pending or not same(have, taken):
        return None
    order = sorted(range(len(shape)), key=homes.__getitem__)
    return graph.permute(graph.reshape(source, [shape[dim] for dim in order]), inverse(order))
