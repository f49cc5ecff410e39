"""Loss functions."""

from tvm import te, tirx
from tvm.ir import Call, Expr
from tvm.relax import BlockBuilder

from tvmx.legalize.indices import checked_indices
from tvmx.legalize.scalars import average, cast, index, like, wide, wide_dtype
from tvmx.legalize.stages import Index, Rows, broadcast_read
from tvmx.legalize.table import Op, call_kernel, kernel, lowering


@kernel("nn.cross_entropy_with_logits")
def cross_entropy(op: Op, x: te.Tensor, labels: te.Tensor) -> te.Tensor:
    total = Rows(x.shape, None).reduce("sum", lambda *i: wide(x(*i)) * wide(labels(*i)), "sum")
    batch = x.shape[0] if x.ndim > 1 else index(1)
    return te.compute([], lambda: average(0 - total(), batch), name=op.name)


class _Targets:
    """The checked class of each sample, which is -1 where the sample is ignored."""

    def __init__(self, op: Op, classes: te.Tensor, weights: te.Tensor | None) -> None:
        self.classes = classes
        self._weights = weights
        self._dtype = wide_dtype(op.dtype)

    def weighted(self, sample: Index, value: Expr) -> Expr:
        chosen = self.classes(*sample)
        if self._weights is not None:
            value *= cast(self._weights(tirx.max(chosen, 0)), self._dtype)
        return tirx.Select(chosen < 0, like(value, 0), value)

    def total_weight(self) -> te.Tensor:
        one = tirx.const(1, self._dtype)
        return Rows(self.classes.shape, None).reduce("sum", lambda *i: self.weighted(i, one), "sum")


def _with_checked_targets(builder: BlockBuilder, call: Call, predictions_at: int) -> list[Expr]:
    args = list(call.args)
    shape = args[predictions_at].ty.shape
    classes = [shape[min(1, len(shape) - 1)]]
    targets = args[predictions_at + 1]
    args[predictions_at + 1] = checked_indices(
        builder, call, targets, classes, ignored=call.attrs.ignore_index
    )
    return args


@lowering("nn.nll_loss")
def nll_loss(builder: BlockBuilder, call: Call) -> Expr:
    def compute(
        op: Op, x: te.Tensor, classes: te.Tensor, weights: te.Tensor | None = None
    ) -> te.Tensor:
        targets = _Targets(op, classes, weights)

        def loss(*i: Expr) -> Expr:
            return targets.weighted(i, wide(x(*i[:1], tirx.max(classes(*i), 0), *i[1:])) * -1)

        if op.attrs.reduction == "none":
            return te.compute(op.shape, loss, name=op.name)
        total = Rows(classes.shape, None).reduce("sum", loss, "loss")
        if op.attrs.reduction == "sum":
            return total
        weight = targets.total_weight()
        return te.compute([], lambda: total() / weight(), name=op.name)

    return call_kernel(builder, call, compute, *_with_checked_targets(builder, call, 0))


@lowering("grad.nll_loss_backward")
def nll_loss_backward(builder: BlockBuilder, call: Call) -> Expr:
    def compute(
        op: Op, gradient: te.Tensor, _: object, classes: te.Tensor, weights: te.Tensor | None = None
    ) -> te.Tensor:
        targets = _Targets(op, classes, weights)
        weight = targets.total_weight() if op.attrs.reduction == "mean" else None
        axis = min(1, len(op.shape) - 1)

        def value(*at: Expr) -> Expr:
            sample = [*at[:axis], *at[axis + 1 :]]
            share = targets.weighted(sample, wide(broadcast_read(gradient, sample)) * -1)
            share = share if weight is None else share / weight()
            return tirx.Select(tirx.EQ(classes(*sample), at[axis]), share, like(share, 0))

        return te.compute(op.shape, value, name=op.name)

    return call_kernel(builder, call, compute, *_with_checked_targets(builder, call, 1))
