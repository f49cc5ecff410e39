"""Softmax and the norms, as one plain stage for each pass over a row."""

from collections.abc import Callable

from tvm import te, tirx
from tvm.ir import Expr

from tvmx.legalize.reduction import row_mean, squared_deviations
from tvmx.legalize.scalars import average, index, like, wide, wide_dtype
from tvmx.legalize.stages import Index, Rows
from tvmx.legalize.table import Op, kernel


@kernel("nn.softmax")
def softmax(op: Op, x: te.Tensor) -> te.Tensor:
    return softmax_along(x, op.attrs.axis)


def softmax_along(x: te.Tensor, axis: int) -> te.Tensor:
    rows = Rows(x.shape, [axis])
    peak = rows.reduce("max", lambda *i: wide(x(*i)), "max")
    exp = te.compute(x.shape, lambda *i: _exp_of_gap(wide(x(*i)) - peak(*rows.row(i))), name="exp")
    total = rows.reduce("sum", exp, "sum")
    scale = rows.map(lambda *row: tirx.const(1, total.dtype) / total(*row), "reciprocal")
    return te.compute(x.shape, lambda *i: exp(*i) * scale(*rows.row(i)), name="softmax")


@kernel("nn.log_softmax")
def log_softmax(op: Op, x: te.Tensor) -> te.Tensor:
    rows = Rows(x.shape, [op.attrs.axis])
    peak = rows.reduce("max", lambda *i: wide(x(*i)), "max")

    def shifted(*i: Expr) -> Expr:
        return wide(x(*i)) - peak(*rows.row(i))

    total = rows.reduce("sum", lambda *i: _exp_of_gap(shifted(*i)), "sum")
    log = rows.map(lambda *row: tirx.log(total(*row)), "log")
    return te.compute(x.shape, lambda *i: shifted(*i) - log(*rows.row(i)), name=op.name)


def _exp_of_gap(gap: Expr) -> Expr:
    """The gap to a row's peak never reaches this cap, which gets it a shorter `exp`."""
    return tirx.exp(tirx.min(gap, tirx.const(1, gap.ty.dtype)))


@kernel("nn.layer_norm")
def layer_norm(op: Op, x: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
    rows = Rows(x.shape, op.attrs.axes)
    return _affine(op, _standardize(op, rows, x), gamma, beta, rows.along)


@kernel("nn.instance_norm")
def instance_norm(op: Op, x: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
    standard = _standardize(op, Rows(x.shape, op.attrs.axes), x)
    return _affine(op, standard, gamma, beta, lambda i: [i[op.attrs.channel_axis]])


@kernel("nn.group_norm")
def group_norm(op: Op, x: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
    c = op.attrs.channel_axis % x.ndim
    size = x.shape[c] // op.attrs.num_groups
    shape = [*op.shape[:c], index(op.attrs.num_groups), size, *op.shape[c + 1 :]]
    grouped = te.compute(
        shape, lambda *i: x(*i[:c], i[c] * size + i[c + 1], *i[c + 2 :]), name="grouped"
    )
    axes = [axis % x.ndim + (axis % x.ndim > c) for axis in op.attrs.axes]
    standard = _standardize(op, Rows(shape, [c + 1, *axes]), grouped)

    def ungrouped(*i: Expr) -> Expr:
        return standard(*i[:c], i[c] // size, i[c] % size, *i[c + 1 :])

    return _affine(op, ungrouped, gamma, beta, lambda i: [i[c]])


@kernel("nn.rms_norm")
def rms_norm(op: Op, x: te.Tensor, weight: te.Tensor) -> te.Tensor:
    rows = Rows(x.shape, op.attrs.axes)
    squares = rows.reduce("sum", lambda *i: wide(x(*i)) * wide(x(*i)), "squares")
    scale = _inverse_root(op, rows, lambda *row: average(squares(*row), rows.length))
    return te.compute(
        x.shape,
        lambda *i: wide(x(*i)) * scale(*rows.row(i)) * wide(weight(*rows.along(i))),
        name=op.name,
    )


@kernel("nn.batch_norm")
def batch_norm(
    op: Op, x: te.Tensor, gamma: te.Tensor, beta: te.Tensor, *moving: te.Tensor
) -> list[te.Tensor]:
    c = op.attrs.axis % x.ndim
    rows = Rows(x.shape, [axis for axis in range(x.ndim) if axis != c])
    mean, variance = moving
    if op.attrs.training:
        mean = row_mean(rows, x, wide_dtype(x.dtype))
        squares = squared_deviations(rows, x, mean)
        variance = rows.map(lambda i: average(squares(i), rows.length), "variance")
    scale = _inverse_root(op, rows, lambda i: wide(variance(i)))

    def standard(*i: Expr) -> Expr:
        return (wide(x(*i)) - wide(mean(i[c]))) * scale(i[c])

    def updated(old: te.Tensor, new: te.Tensor) -> te.Tensor:
        def value(i: Expr) -> Expr:
            if not op.attrs.training:
                return old(i)
            share = like(new(i), op.attrs.momentum)
            return ((1 - share) * wide(old(i)) + share * new(i)).astype(op.dtype)

        return te.compute(old.shape, value, name="moving")

    out = _affine(op, standard, gamma, beta, lambda i: [i[c]])
    return [out, *map(updated, moving, (mean, variance))]


def _standardize(op: Op, rows: Rows, x: te.Tensor) -> Callable[..., Expr]:
    mean = row_mean(rows, x, wide_dtype(x.dtype))
    squares = squared_deviations(rows, x, mean)
    scale = _inverse_root(op, rows, lambda *row: average(squares(*row), rows.length))
    return lambda *i: (wide(x(*i)) - mean(*rows.row(i))) * scale(*rows.row(i))


def _inverse_root(op: Op, rows: Rows, variance: Callable[..., Expr]) -> te.Tensor:
    def value(*row: Expr) -> Expr:
        v = variance(*row)
        return tirx.rsqrt(v + like(v, op.attrs.epsilon))

    return rows.map(value, "rsqrt")


def _affine(
    op: Op,
    standard: Callable[..., Expr],
    gamma: te.Tensor,
    beta: te.Tensor,
    parameter_index: Callable[[Index], Index],
) -> te.Tensor:
    def value(*i: Expr) -> Expr:
        result = standard(*i)
        if op.attrs.scale:
            result *= wide(gamma(*parameter_index(i)))
        if op.attrs.center:
            result += wide(beta(*parameter_index(i)))
        return result.astype(op.dtype)

    return te.compute(op.shape, value, name=op.name)
