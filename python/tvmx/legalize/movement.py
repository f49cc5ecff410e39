"""Ops that move elements to places known from the shapes alone."""

import itertools

from tvm import relax, sym, te, tirx, topi
from tvm.ir import Call, Expr
from tvm.relax import BlockBuilder

from tvmx.legalize.scalars import cast, index
from tvmx.legalize.stages import Index, is_empty, replaced, same, static, unflatten_index
from tvmx.legalize.table import Op, call_kernel, kernel, lowering


@lowering("hint_on_device", "builtin.stop_lift_params")
def annotation(_: BlockBuilder, call: Call) -> Expr:
    return call.args[0]


@kernel("reshape", "flatten", "nn.batch_flatten")
def reshape(op: Op, x: te.Tensor, *_: object) -> te.Tensor:
    return topi.reshape(x, op.shape)


@kernel("squeeze", "expand_dims")
def change_unit_axes(op: Op, x: te.Tensor) -> te.Tensor:
    longer = x.shape if op.name == "squeeze" else op.shape
    if op.attrs.axis is None:
        unit = {axis for axis, extent in enumerate(longer) if static(extent) == 1}
    else:
        unit = {int(axis) % len(longer) for axis in op.attrs.axis}
    if len(unit) != abs(x.ndim - len(op.shape)):  # squeeze skips a named axis that is not 1
        unit = {axis for axis in unit if static(longer[axis]) in (1, None)}

    def value(*at: Expr) -> Expr:
        if op.name == "expand_dims":
            return x(*(i for axis, i in enumerate(at) if axis not in unit))
        rest = iter(at)
        return x(*(index(0) if axis in unit else next(rest) for axis in range(x.ndim)))

    return te.compute(op.shape, value, name=op.name)


@kernel("permute_dims")
def permute_dims(op: Op, x: te.Tensor) -> te.Tensor:
    axes = reversed(range(x.ndim)) if op.attrs.axes is None else op.attrs.axes
    order = [int(axis) % x.ndim for axis in axes]
    return te.compute(
        op.shape, lambda *at: x(*(at[order.index(axis)] for axis in range(x.ndim))), name=op.name
    )


@kernel("broadcast_to")
def broadcast_to(op: Op, x: te.Tensor, _: object) -> te.Tensor:
    def source(i: Expr, old: Expr, new: Expr) -> Expr:
        if static(old) == 1:
            return index(0)
        return i if same(old, new) else tirx.min(i, old - 1)  # `old` may be 1 at run time

    skipped = len(op.shape) - x.ndim
    return te.compute(
        op.shape, lambda *at: x(*map(source, at[skipped:], x.shape, op.shape[skipped:])), op.name
    )


@kernel("flip")
def flip(op: Op, x: te.Tensor) -> te.Tensor:
    axis = op.attrs.axis % x.ndim
    return te.compute(
        op.shape, lambda *at: x(*replaced(at, axis, x.shape[axis] - 1 - at[axis])), name=op.name
    )


@kernel("repeat")
def repeat(op: Op, x: te.Tensor) -> te.Tensor:
    def value(*at: Expr) -> Expr:
        if op.attrs.axis is None:
            return x(*unflatten_index(at[0] // op.attrs.repeats, list(x.shape)))
        axis = op.attrs.axis % x.ndim
        return x(*replaced(at, axis, at[axis] // op.attrs.repeats))

    return te.compute(op.shape, value, name=op.name)


@kernel("tile")
def tile(op: Op, x: te.Tensor) -> te.Tensor:
    def source(i: Expr, old: Expr, new: Expr) -> Expr:
        return i if same(old, new) else i % old

    skipped = len(op.shape) - x.ndim
    return te.compute(
        op.shape, lambda *at: x(*map(source, at[skipped:], x.shape, op.shape[skipped:])), op.name
    )


@kernel("meshgrid")
def meshgrid(op: Op, vectors: list[te.Tensor]) -> list[te.Tensor]:
    shape, axes = list(op.shape), list(range(len(vectors)))
    if op.attrs.indexing == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
        shape = [vectors[axis].shape[0] for axis in axes]

    def grid(vector: te.Tensor, axis: int) -> te.Tensor:
        return te.compute(shape, lambda *at: vector(*[at[axis]] * vector.ndim), name=op.name)

    return list(map(grid, vectors, axes))


@kernel("nn.pixel_shuffle")
def pixel_shuffle(op: Op, x: te.Tensor) -> te.Tensor:
    r = op.attrs.upscale_factor

    def value(*at: Expr) -> Expr:
        *batch, c, h, w = at
        return x(*batch, (c * r + h % r) * r + w % r, h // r, w // r)

    return te.compute(op.shape, value, name=op.name)


@kernel("concat")
def concat(op: Op, parts: list[te.Tensor]) -> te.Tensor:
    axis = (op.attrs.axis or 0) % len(op.shape)
    parts = [part for part in parts if not is_empty(part.shape)]
    starts = list(itertools.accumulate((part.shape[axis] for part in parts), initial=index(0)))

    def value(*at: Expr) -> Expr:
        reads = [
            part(*replaced(at, axis, at[axis] - start))
            for part, start in zip(parts, starts, strict=False)
        ]
        return _choose(at[axis], starts, reads)

    return te.compute(op.shape, value, name=op.name)


@kernel("stack")
def stack(op: Op, parts: list[te.Tensor]) -> te.Tensor:
    axis = (op.attrs.axis or 0) % len(op.shape)

    def value(*at: Expr) -> Expr:
        reads = [part(*at[:axis], *at[axis + 1 :]) for part in parts]
        return _choose(at[axis], list(map(index, range(len(parts)))), reads)

    return te.compute(op.shape, value, name=op.name)


def _choose(i: Expr, starts: Index, values: Index) -> Expr:
    """Return the last value whose start is at most `i`, by bisection."""
    half = len(values) // 2
    if half == 0:
        return values[0]
    low, high = _choose(i, starts, values[:half]), _choose(i, starts[half:], values[half:])
    return tirx.if_then_else(starts[half] <= i, high, low)


@lowering("split")
def split(builder: BlockBuilder, call: Call) -> Expr:
    """One kernel for each piece, so that each fuses with what reads it."""
    x = call.args[0]
    if not isinstance(call.ty, relax.TupleType):
        return x
    axis = call.attrs.axis % x.ty.ndim
    cuts = call.attrs.indices_or_sections
    if isinstance(cuts, tirx.IntImm | int):
        starts = [call.ty.fields[0].shape[axis] * n for n in range(int(cuts))]
    else:
        starts = [index(max(int(cut), 0)) for cut in [0, *cuts]]

    def compute(op: Op, data: te.Tensor, start: Expr) -> te.Tensor:
        return te.compute(
            op.shape, lambda *at: data(*replaced(at, axis, start + at[axis])), "piece"
        )

    pieces = (call_kernel(builder, call, compute, x, at, field=n) for n, at in enumerate(starts))
    return relax.Tuple([builder.emit(piece) for piece in pieces])


@lowering("strided_slice")
def strided_slice(builder: BlockBuilder, call: Call) -> Expr:
    x, axes, begins, _, *strides = call.args
    starts, steps = [index(0)] * x.ty.ndim, [index(1)] * x.ty.ndim
    for n, axis in enumerate(map(int, axes.fields)):
        starts[axis] = begins.fields[n]
        steps[axis] = strides[0].fields[n] if strides else index(1)
        # Clamping a start from above changes nothing in a forward slice that has elements.
        known, forwards = static(starts[axis]), (static(steps[axis]) or 0) > 0
        is_plain = call.attrs.assume_inbound if known is None else known >= 0 and forwards
        if not is_plain:
            starts[axis] = slice_bound(starts[axis], x.ty.shape[axis], steps[axis])

    def compute(op: Op, data: te.Tensor, first: Index, step: Index) -> te.Tensor:
        def value(*at: Expr) -> Expr:
            return data(*(a + i * s for a, i, s in zip(first, at, step, strict=True)))

        return te.compute(op.shape, value, name=op.name)

    return call_kernel(builder, call, compute, x, starts, steps)


def slice_bound(bound: Expr, extent: Expr, step: Expr) -> Expr:
    """Return what a bound of a Python slice means on an axis."""
    backwards = (step < 0).astype("int64")
    counted = tirx.Select(bound < 0, bound + extent, bound)
    clamped = tirx.min(tirx.max(counted, 0 - backwards), extent - backwards)
    return clamped if static(bound) is None else sym.Analyzer().simplify(clamped)


@lowering("dynamic_strided_slice")
def dynamic_strided_slice(builder: BlockBuilder, call: Call) -> Expr:
    """One kernel works out each axis's count, start and step. A step of 0 gives no elements."""
    x = call.args[0]
    rank = x.ty.ndim

    def plan(shape: Index, begins: te.Tensor, ends: te.Tensor, steps: te.Tensor) -> te.Tensor:
        def entry(n: Expr) -> Expr:
            axis, extent = n % rank, _choose(n % rank, list(map(index, range(rank))), shape)
            step = steps(axis)
            start, end = (slice_bound(b(axis), extent, step) for b in (begins, ends))
            span = tirx.Select(step < 0, start - end, end - start)
            size = tirx.max(tirx.abs(step), 1)
            count = tirx.Select(tirx.all(span > 0, step != 0), (span - 1) // size + 1, index(0))
            return _choose(n, [index(0), index(rank), index(2 * rank)], [count, start, step])

        return te.compute([3 * rank], entry, name="slice_plan")

    def compute(data: te.Tensor, numbers: te.Tensor, shape: Index) -> te.Tensor:
        def value(*at: Expr) -> Expr:
            return data(*(numbers(rank + a) + i * numbers(2 * rank + a) for a, i in enumerate(at)))

        return te.compute(shape, value, name="dynamic_strided_slice")

    if rank == 0:
        return x
    numbers = builder.emit_te(plan, x.ty.shape, *call.args[1:], primfunc_name_hint="slice_plan")
    counts = builder.emit(relax.op.strided_slice(numbers, [0], [0], [rank]))
    shape = [tirx.Var(f"count{axis}", "int64") for axis in range(rank)]
    builder.match_cast(builder.emit(relax.op.tensor_to_shape(counts)), relax.ShapeType(shape))
    return builder.call_te(compute, x, numbers, shape, primfunc_name_hint="dynamic_strided_slice")


@kernel("slice_scatter")
def slice_scatter(
    op: Op, x: te.Tensor, source: te.Tensor, start: Expr, _: Expr, step: Expr
) -> te.Tensor:
    axis = op.attrs.axis % x.ndim
    first = slice_bound(start, x.shape[axis], step)

    def value(*at: Expr) -> Expr:
        offset = at[axis] - first
        inside = tirx.all(offset >= 0, offset % step == 0, offset // step < source.shape[axis])
        return tirx.if_then_else(inside, source(*replaced(at, axis, offset // step)), x(*at))

    return te.compute(op.shape, value, name=op.name)


@kernel("nn.pad")
def pad(op: Op, x: te.Tensor) -> te.Tensor:
    """Any width is allowed, as in `numpy.pad`, and a negative one crops."""
    mode, widths = op.attrs.pad_mode, [int(width) for width in op.attrs.pad_width]
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise ValueError(f"there is no pad_mode {mode!r}")
    padded = [axis for axis in range(x.ndim) if max(widths[2 * axis : 2 * axis + 2]) > 0]

    def fold_back(i: Expr, axis: int) -> Expr:
        extent = x.shape[axis]
        if mode == "replicate":
            return tirx.min(tirx.max(i, 0), extent - 1)
        if mode == "circular":
            # As in PyTorch and ONNX, what wraps around is what is left after cropping.
            first, last = (max(-width, 0) for width in widths[2 * axis : 2 * axis + 2])
            return first + (i - first) % tirx.max(extent - first - last, 1)
        period = tirx.max(2 * extent - 2, 1)
        return tirx.min(i % period, period - i % period)

    def value(*at: Expr) -> Expr:
        source = [i - before for i, before in zip(at, widths[::2], strict=True)]
        inside = [tirx.all(source[a] >= 0, source[a] < x.shape[a]) for a in padded]
        if mode != "constant":
            for axis, is_inside in zip(padded, inside, strict=True):
                i = source[axis]
                source[axis] = tirx.if_then_else(is_inside, i, fold_back(i, axis))
            return x(*source)
        fill = cast(tirx.const(op.attrs.pad_value, "float64"), op.dtype)
        return tirx.if_then_else(tirx.all(*inside), x(*source), fill) if inside else x(*source)

    return te.compute(op.shape, value, name=op.name)


@kernel("nn.dropout")
def dropout(op: Op, x: te.Tensor) -> list[te.Tensor]:
    """As in TVM, this is dropout at inference: the input, and a mask of ones."""
    kept = te.compute(op.shape, lambda *_: tirx.const(1, op.dtype), name="mask")
    return [te.compute(op.shape, lambda *at: x[at], name=op.name), kept]
