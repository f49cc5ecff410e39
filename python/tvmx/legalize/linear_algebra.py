"""Sums of products."""

import functools

from tvm import te
from tvm.ir import Expr

from tvmx.legalize.scalars import wide_dtype
from tvmx.legalize.stages import Index, broadcast_index, fold, static
from tvmx.legalize.table import Op, kernel


def multiply_as(dtype: str, *factors: Expr) -> Expr:
    """Return one term of a sum whose result has `dtype`, in the type of the accumulator."""
    accumulator = "int64" if dtype == "bool" else wide_dtype(dtype)
    return functools.reduce(lambda a, b: a * b, (f.astype(accumulator) for f in factors))


@kernel("matmul")
def matmul(op: Op, a: te.Tensor, b: te.Tensor) -> te.Tensor:
    # A vector operand has no row (or column) axis in the result.
    rows, columns = int(a.ndim > 1), int(b.ndim > 1)
    batch_rank = len(op.shape) - rows - columns

    def term(at: Index, k: Expr) -> Expr:
        batch, row, column = at[:batch_rank], at[batch_rank:][:rows], at[batch_rank + rows :]
        left = a(*broadcast_index(batch, list(a.shape)[:-2]), *row, k)
        right = b(*broadcast_index(batch, list(b.shape)[:-2]), k, *column)
        return multiply_as(op.dtype, left, right)

    return te.compute(
        op.shape, lambda *at: fold("sum", [a.shape[-1]], lambda k: term(at, k)), name="matmul"
    )


@kernel("outer")
def outer(op: Op, a: te.Tensor, b: te.Tensor) -> te.Tensor:
    return te.compute(op.shape, lambda i, j: multiply_as(op.dtype, a(i), b(j)), name="outer")


@kernel("einsum")
def einsum(op: Op, operands: list[te.Tensor]) -> te.Tensor:
    inputs, output = einsum_labels(op.attrs.subscripts, [x.ndim for x in operands])
    summed: dict[str, Expr] = {}
    for labels, x in zip(inputs, operands, strict=True):
        for label, extent in zip(labels, x.shape, strict=True):
            if label not in output and static(summed.get(label, 1)) == 1:
                summed[label] = extent

    def term(*indices: Expr) -> Expr:
        at = dict(zip([*output, *summed], indices, strict=True))
        factors = [
            x(*broadcast_index([at[label] for label in labels], x.shape))
            for labels, x in zip(inputs, operands, strict=True)
        ]
        return multiply_as(op.dtype, *factors)

    box = list(summed.values())
    return te.compute(
        op.shape, lambda *at: fold("sum", box, lambda *k: term(*at, *k)), name="einsum"
    )


def einsum_labels(subscripts: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    """Return a label for each axis of each operand, and of the result."""

    def expand(term: str, hidden: int) -> list[str]:
        head, dots, tail = term.partition("...")
        return [*head, *(str(n) for n in range(-hidden, 0) if dots), *tail]

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return list(map(expand, terms, hidden)), expand(right, max(hidden))
