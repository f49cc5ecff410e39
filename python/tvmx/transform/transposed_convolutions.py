"""Restates a strided transposed convolution as plain ones, whose channels are its phases.

That skips the zeros between the spread-out inputs, which are most of the products.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import ir, relax

from tvmx.kernel.index import estimate, is_static, product, quotient
from tvmx.transform.convolution_layouts import CHANNELS_FIRST, TRANSPOSED, to_channels_last
from tvmx.transform.merge_views import inverse
from tvmx.transform.rewriter import Graph, as_constant, op_name, shape_of, tensor_dtype

_PLAIN = (relax.op.nn.conv1d, relax.op.nn.conv2d, relax.op.nn.conv3d)


@dataclass(frozen=True)
class _Phases:
    """Along one axis, the places within a stride that equally many taps reach."""

    places: range
    taps: int


def split_transposed_convolution(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    if op_name(call) not in TRANSPOSED or not _can_split(call):
        return None
    batch, outputs, *sizes = shape_of(call)
    rank = len(sizes)
    spread = _all_phases(graph, call, [])
    extents = shape_of(spread)[1 : 1 + 2 * rank]
    fine = [product(pair) for pair in zip(extents[::2], extents[1::2], strict=True)]
    image = graph.reshape(spread, [batch, *fine, outputs])
    axes, starts = list(range(1, 1 + rank)), [int(n) for n in call.attrs.padding][:rank]
    ends = [start + size for start, size in zip(starts, sizes, strict=True)]
    cropped = relax.op.strided_slice(image, axes, starts, ends, assume_inbound=True)
    return graph.permute(graph.emit(cropped), inverse(to_channels_last(rank)))


def _can_split(call: ir.Expr) -> bool:
    attrs, layout, filters = call.attrs, str(call.attrs.data_layout), shape_of(call.args[1])
    is_usual = layout in CHANNELS_FIRST and attrs.kernel_layout == f"IO{layout[2:]}"
    return (
        is_usual
        and attrs.out_layout == layout
        and all(tensor_dtype(tensor) == "float32" for tensor in (call, *call.args))
        and set(map(int, attrs.dilation)) == {1}
        and is_static(product(filters[2:]))
        and all(size >= stride for size, stride in _windows(call))
    )


def _windows(call: ir.Expr) -> list[tuple[int, int]]:
    """The size and the stride along each axis."""
    sizes = map(estimate, shape_of(call.args[1])[2:])
    return list(zip(sizes, map(int, call.attrs.strides), strict=True))


def _all_phases(graph: Graph, call: ir.Expr, chosen: list[_Phases]) -> ir.Expr:
    """The result as [batch, place, phase, ..., group, output], for the axes yet to be chosen.

    Phases with fewer taps get a convolution of their own, since taps of zero would spread a NaN.
    """
    windows, axis = _windows(call), len(chosen)
    if axis == len(windows):
        return _convolve(graph, call, chosen)
    size, stride = windows[axis]
    taps, rest = divmod(size, stride)
    kinds = _Phases(range(rest), taps + 1), _Phases(range(rest, stride), taps)
    parts = [_all_phases(graph, call, [*chosen, kind]) for kind in kinds if kind.places]
    return graph.emit(relax.op.concat(parts, 2 + 2 * axis)) if rest else parts[0]


def _convolve(graph: Graph, call: ir.Expr, phases: Sequence[_Phases]) -> ir.Expr:
    rank, groups = len(phases), int(call.attrs.groups)
    padding = [*(kind.taps - 1 for kind in phases), *_overhangs(call)]
    filters = _filters(graph, call, phases)
    result = graph.emit(_PLAIN[rank - 1](call.args[0], filters, padding=padding, groups=groups))
    batch, _, *extents = shape_of(result)
    channels = [groups, *(len(kind.places) for kind in phases), shape_of(call.args[1])[1]]
    split = graph.reshape(
        graph.permute(result, to_channels_last(rank)), [batch, *extents, *channels]
    )
    interleaved = [axis for dim in range(1, 1 + rank) for axis in (dim, dim + rank + 1)]
    return graph.permute(split, [0, *interleaved, 1 + rank, 2 + 2 * rank])


def _filters(graph: Graph, call: ir.Expr, phases: Sequence[_Phases]) -> ir.Expr:
    """From [(group, input), output, size...] to [(group, phase..., output), input, tap...]."""
    weight, groups = call.args[1], int(call.attrs.groups)
    inputs, outputs, *sizes = shape_of(weight)
    inputs = quotient(inputs, groups)
    filters = graph.reshape(weight, [groups, inputs, outputs, *sizes])
    phase_axes = range(3, 3 + 2 * len(phases), 2)
    for axis, kind, (_, stride) in zip(phase_axes, phases, _windows(call), strict=True):
        mirrored = np.add.outer(kind.places, stride * np.arange(kind.taps)[::-1])
        filters = graph.emit(relax.op.take(filters, as_constant(mirrored), axis))
    filters = graph.permute(filters, [0, *phase_axes, 2, 1, *(axis + 1 for axis in phase_axes)])
    channels = product([groups, *(len(kind.places) for kind in phases), outputs])
    return graph.reshape(filters, [channels, inputs, *(kind.taps for kind in phases)])


def _overhangs(call: ir.Expr) -> list[int]:
    """Along each axis, for how many strides the result goes on past the last input's."""
    windows = _windows(call)
    cuts = list(call.attrs.padding)[len(windows) :]
    return [
        max(size + int(extra) - int(cut) - 1, 0) // stride
        for (size, stride), extra, cut in zip(windows, call.attrs.output_padding, cuts, strict=True)
    ]
