"""Sampling and detection ops. Most keep TVM's lowerings, and get the one form that those take."""

from collections.abc import Callable

from tvm import relax, te, tirx
from tvm.ir import Call, Expr, make_node
from tvm.relax import BlockBuilder

from tvmx.legalize.indices import checked_indices
from tvmx.legalize.scalars import HALF_DTYPES, is_float, is_minifloat, wide, wide_dtype
from tvmx.legalize.table import (
    Lowering,
    Op,
    is_tensor,
    kernel,
    lowering,
    result_types,
    stock_lowering,
)


def _is_narrow(dtype: object) -> bool:
    return str(dtype) in HALF_DTYPES or is_minifloat(dtype)


@lowering(
    "vision.all_class_non_max_suppression",
    "vision.get_valid_counts",
    "vision.multibox_transform_loc",
    "vision.non_max_suppression",
)
def in_float32(builder: BlockBuilder, call: Call) -> Expr:
    """Compute on float32 in place of narrower floats."""
    return _with_float32_for(_is_narrow, builder, call, stock_lowering)


@kernel("image.affine_grid")
def affine_grid(op: Op, matrices: te.Tensor, _: object) -> te.Tensor:
    dtype = wide_dtype(op.dtype)

    def coordinate(i: Expr, extent: Expr) -> Expr:
        """From -1 to 1 along an axis."""
        span = tirx.max(extent - 1, 1) if op.attrs.align_corners else extent
        return (2 * i + 1 - extent).astype(dtype) / span.astype(dtype)

    def value(n: Expr, row: Expr, *at: Expr) -> Expr:
        point = [*map(coordinate, at[::-1], op.shape[::-1]), tirx.const(1, dtype)]
        first, *rest = (wide(matrices(n, row, k)) * x for k, x in enumerate(point))
        return sum(rest, first)

    return te.compute(op.shape, value, name=op.name)


@lowering("layout_transform")
def layout_transform(builder: BlockBuilder, call: Call) -> Expr:
    return _with_float32_for(is_minifloat, builder, call, stock_lowering)


@lowering("image.grid_sample", "vision.roi_align", "vision.roi_pool")
def sample(builder: BlockBuilder, call: Call) -> Expr:
    """Compute on channels-first float tensors."""
    return _with_float32_for(
        lambda d: _is_narrow(d) or not is_float(d), builder, call, _channels_first
    )


def _channels_first(builder: BlockBuilder, call: Call) -> Expr:
    layout = str(call.attrs.layout)
    plain = "NCDHW" if "D" in layout else "NCHW"
    if layout == plain:
        return stock_lowering(builder, _with_checked_regions(builder, call))
    data = builder.emit(relax.op.permute_dims(call.args[0], [layout.index(a) for a in plain]))
    kind = call.attrs.__tvm_ffi_type_info__
    fields = {field.name: getattr(call.attrs, field.name) for field in kind.fields}
    attrs = make_node(kind.type_key, **fields | {"layout": plain})
    result = builder.emit(Call(call.op, [data, *call.args[1:]], attrs))
    return relax.op.permute_dims(result, [plain.index(a) for a in layout])


def _with_checked_regions(builder: BlockBuilder, call: Call) -> Call:
    """A region's first number is the index of its image."""
    if not call.op.name.startswith("relax.vision.roi"):
        return call
    images, regions = call.args
    pieces = builder.emit(relax.op.split(regions, [1], axis=1))
    chosen = checked_indices(builder, call, builder.emit(pieces[0]), [images.ty.shape[0]])
    checked = relax.op.concat([relax.op.astype(chosen, regions.ty.dtype), pieces[1]], axis=1)
    return builder.normalize(Call(call.op, [images, builder.emit(checked)], call.attrs))


def _with_float32_for(
    needs_it: Callable[[object], bool], builder: BlockBuilder, call: Call, otherwise: Lowering
) -> Expr:
    changed = [is_tensor(arg) and needs_it(arg.ty.dtype) for arg in call.args]
    if not any(changed):
        return otherwise(builder, call)
    args = [
        builder.emit(relax.op.astype(arg, "float32")) if change else arg
        for arg, change in zip(call.args, changed, strict=True)
    ]
    result = builder.emit(Call(call.op, args, call.attrs))
    if not isinstance(call.ty, relax.TupleType):
        return relax.op.astype(result, call.ty.dtype)
    fields = [relax.op.astype(result[n], ty.dtype) for n, ty in enumerate(result_types(call))]
    return relax.Tuple([builder.emit(field) for field in fields])
