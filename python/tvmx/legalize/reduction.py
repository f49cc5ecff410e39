"""Reductions along axes. Half floats accumulate in float32; an empty row gives the identity."""

from tvm import te, tirx
from tvm.ir import Expr

from tvmx.legalize.scalars import average, index, is_float, is_nan, sum_dtype, wide
from tvmx.legalize.stages import Rows, flatten_index, same, static
from tvmx.legalize.table import Op, kernel


@kernel("sum", "prod", "max", "min")
def reduce(op: Op, x: te.Tensor) -> te.Tensor:
    rows = Rows(x.shape, op.attrs.axis, op.attrs.keepdims)
    return _reduce(rows, op.name, x)


@kernel("collapse_sum_to", "collapse_sum_like")
def collapse_sum(op: Op, x: te.Tensor, _: object) -> te.Tensor:
    extra = x.ndim - len(op.shape)
    summed = [axis + extra for axis, n in enumerate(op.shape) if same(n, 1)]
    total = _reduce(Rows(x.shape, [*range(extra), *summed], keepdims=True), "sum", x)
    return te.compute(op.shape, lambda *i: total(*[index(0)] * extra, *i), name=op.name)


def _reduce(rows: Rows, kind: str, x: te.Tensor) -> te.Tensor:
    if x.dtype == "bool" and kind == "sum":
        kind = "max"
    return rows.reduce(kind, lambda *i: wide(x(*i)), kind)


@kernel("mean")
def mean(op: Op, x: te.Tensor) -> te.Tensor:
    return row_mean(Rows(x.shape, op.attrs.axis, op.attrs.keepdims), x, sum_dtype(x.dtype))


@kernel("variance", "std")
def variance(op: Op, x: te.Tensor) -> te.Tensor:
    rows = Rows(x.shape, op.attrs.axis, op.attrs.keepdims)
    center = row_mean(rows, x, sum_dtype(x.dtype) if is_float(x.dtype) else "float64")
    squares = squared_deviations(rows, x, center)

    def value(*row: Expr) -> Expr:
        result = average(squares(*row), rows.length)
        return tirx.sqrt(result) if op.name == "std" else result

    return rows.map(value, op.name)


def row_mean(rows: Rows, x: te.Tensor, dtype: str) -> te.Tensor:
    total = rows.reduce("sum", lambda *i: x(*i).astype(dtype), "sum")
    return rows.map(lambda *row: average(total(*row), rows.length), "mean")


def squared_deviations(rows: Rows, x: te.Tensor, center: te.Tensor) -> te.Tensor:
    """Sum them in a second pass: `mean(x * x) - mean(x) ** 2` cancels when the mean is large."""

    def term(*i: Expr) -> Expr:
        deviation = x(*i).astype(center.dtype) - center(*rows.row(i))
        return deviation * deviation

    return rows.reduce("sum", term, "squares")


@kernel("argmax", "argmin")
def arg_extreme(op: Op, x: te.Tensor) -> te.Tensor:
    """Find the extreme, then its first place. The first NaN beats it."""
    axes = None if op.attrs.axis is None else [op.attrs.axis]
    rows = Rows(x.shape, axes, op.attrs.keepdims)
    best = _reduce(rows, op.name.removeprefix("arg"), x)
    # Twice as many fit a vector.
    length = rows.length.astype("int32" if 0 < (static(rows.length) or 0) < 2**31 else "int64")

    def rank(*i: Expr) -> Expr:
        value, place = wide(x(*i)), flatten_index(rows.along(i), rows.extents).astype(length.ty)
        hit = tirx.Select(tirx.EQ(value, best(*rows.row(i))), place, length)
        return tirx.Select(is_nan(value), place - length, hit) if is_float(x.dtype) else hit

    first = rows.reduce("min", rank, "first")

    def place(*row: Expr) -> Expr:
        found = tirx.min(
            first(*row).astype("int64"), tirx.max(rows.length - 1, 0)
        )  # 0 in an empty row
        return tirx.Select(found < 0, found + rows.length, found)

    return rows.map(place, op.name)
