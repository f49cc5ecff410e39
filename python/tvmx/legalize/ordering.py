"""Sorts and scans."""

from collections.abc import Callable

from tvm import relax, te, tirx, topi
from tvm.ir import Call, Expr
from tvm.relax import BlockBuilder

from tvmx.legalize.doubling import merge_sort, parallel_loops, rounds
from tvmx.legalize.imperative import threaded_loops
from tvmx.legalize.indices import checked_indices
from tvmx.legalize.scalars import bits, cast, index, is_float, is_nan, limits, wide, wide_dtype
from tvmx.legalize.selection import first_places
from tvmx.legalize.stages import (
    Index,
    Rows,
    fold,
    loops,
    on_gpu,
    replaced,
    statement_stage,
    static,
    unflatten_index,
)
from tvmx.legalize.table import Op, call_kernel, kernel, lowering

# On a GPU, one thread scans a row of up to this length.
_LONGEST_SERIAL_SCAN = 256
# On a CPU, more are a loop: for AVX-512, the time that LLVM takes over a chain of them explodes.
_MOST_BISECTING_STAGES = 16


def _key(value: Expr) -> Expr:
    """Return an int64 that orders as NumPy orders the value: NaN last, and -0 equal to 0."""
    lowest, highest = limits("int64")
    if not is_float(value.ty):
        return cast(value, "int64") ^ lowest if value.ty == "uint64" else cast(value, "int64")
    word = tirx.reinterpret(f"int{bits(wide(value).ty)}", wide(value))
    size = cast(word & limits(word.ty)[1], "int64")
    return tirx.Select(is_nan(wide(value)), highest, tirx.Select(word < 0, 0 - size, size))


def _order(x: te.Tensor, axis: int, count: Expr, descending: bool) -> te.Tensor:
    """Return the indices of a stable sort: at least the first `count` of each row."""

    def key(value: Expr) -> Expr:
        return ~_key(value) if descending else _key(value)

    if on_gpu():
        return merge_sort(te.compute(x.shape, lambda *i: key(x(*i)), name="keys"), axis)
    return first_places(x, axis, count, key, descending)


@kernel("sort", "argsort", "topk", fusable=False)
def sort(op: Op, x: te.Tensor) -> list[te.Tensor]:
    axis = op.attrs.axis % x.ndim
    order = _order(
        x, axis, op.shape[axis], op.attrs.largest if op.name == "topk" else op.attrs.descending
    )
    values = te.compute(op.shape, lambda *at: x(*replaced(at, axis, order(*at))), name="values")
    places = te.compute(op.shape, lambda *at: order[at], name="places")
    wanted = op.attrs.ret_type if op.name == "topk" else op.name
    return (
        [values, places]
        if wanted == "both"
        else [values if wanted in ("sort", "values") else places]
    )


@kernel("median", fusable=False)
def median(op: Op, x: te.Tensor) -> list[te.Tensor]:
    """As in PyTorch: the lower of two middle values, and NaN if the row has one."""
    rows = Rows(x.shape, op.attrs.axis, op.attrs.keepdims)

    def element(*at: Expr) -> Expr:
        return x(*rows.element(at[:-1], unflatten_index(at[-1], rows.extents)))

    flat = te.compute([*rows.shape, rows.length], element, name="rows")
    order = _order(flat, len(rows.shape), rows.length, descending=False)

    def middle(*row: Expr) -> Expr:
        last = order(*row, rows.length - 1)
        return tirx.Select(
            is_nan(wide(flat(*row, last))), last, order(*row, (rows.length - 1) // 2)
        )

    places = rows.map(middle, "places")
    return [rows.map(lambda *row: flat(*row, places(*row)), op.name), places]


@kernel("bucketize", fusable=False)
def bucketize(op: Op, x: te.Tensor, boundaries: te.Tensor) -> te.Tensor:
    """Bisect: each step adds a power of two to the count, if that many boundaries are passed."""
    count = boundaries.shape[0]
    steps = 32 if static(count) is None else int(count).bit_length()

    def advanced(found: Expr, step: Expr, here: Expr, edge_at: Callable[[Expr], Expr]) -> Expr:
        more = found + step
        edge = wide(edge_at(tirx.min(more, count) - 1))
        passed = tirx.any(edge <= here if op.attrs.right else edge < here, is_nan(here))
        return tirx.if_then_else(more <= count, tirx.Select(passed, more, found), found)

    def advance(found: te.Tensor, step: int) -> te.Tensor:
        return te.compute(
            op.shape,
            lambda *at: advanced(found(*at), index(step), wide(x(*at)), boundaries),
            "bisect",
        )

    def body(out: tirx.Buffer, source: tirx.Buffer, edges: tirx.Buffer) -> tirx.Stmt:
        def search(*at: Expr) -> tirx.Stmt:
            def step(turn: Expr) -> tirx.Stmt:
                found, here = tirx.BufferLoad(out, at), wide(tirx.BufferLoad(source, at))
                size = index(2 ** (steps - 1)) >> turn
                return tirx.BufferStore(out, advanced(found, size, here, edges.__getitem__), at)

            return tirx.SeqStmt([tirx.BufferStore(out, index(0), at), loops([index(steps)], step)])

        return threaded_loops(op.shape, search)

    if steps > _MOST_BISECTING_STAGES and not on_gpu():
        return statement_stage(op.shape, "int64", [x, boundaries], body, op.name)
    found = te.compute(op.shape, lambda *_: index(0), name="start")
    for bit in reversed(range(steps)):
        found = advance(found, 2**bit)
    return found


@kernel("cumsum", "cumprod", fusable=False)
def scan(op: Op, x: te.Tensor) -> te.Tensor:
    if op.attrs.axis is None:
        x = topi.reshape(x, op.shape)
    axis = (op.attrs.axis or 0) % x.ndim
    dtype = wide_dtype(op.dtype)
    identity = tirx.const(int(op.name == "cumprod"), dtype)
    combine = tirx.Mul if op.name == "cumprod" else tirx.Max if op.dtype == "bool" else tirx.Add

    def body(out: tirx.Buffer, source: tirx.Buffer) -> tirx.Stmt:
        def term(at: Index) -> Expr:
            value = tirx.BufferLoad(source, at)
            return cast(cast(value, "bool") if op.dtype == "bool" else value, dtype)

        def step(*at: Expr) -> tirx.Stmt:
            before = replaced(at, axis, at[axis] - 1)
            later = combine(
                tirx.BufferLoad(out, before), term(before if op.attrs.exclusive else at)
            )
            first = identity if op.attrs.exclusive else term(at)
            return tirx.BufferStore(out, tirx.if_then_else(at[axis] > 0, later, first), at)

        def start(*at: Expr) -> tirx.Stmt:
            shifted = tirx.if_then_else(
                at[axis] > 0, term(replaced(at, axis, at[axis] - 1)), identity
            )
            return tirx.BufferStore(out, shifted if op.attrs.exclusive else term(at), at)

        def extend(into: tirx.Buffer, number: Expr, at: Index) -> tirx.Stmt:
            own, earlier = tirx.BufferLoad(out, at), at[axis] - (index(1) << number)
            longer = combine(tirx.BufferLoad(out, replaced(at, axis, earlier)), own)
            return tirx.BufferStore(into, tirx.if_then_else(earlier >= 0, longer, own), at)

        if not on_gpu():
            return threaded_loops(op.shape, step, ordered=[axis])
        serial, length = loops(op.shape, step), static(op.shape[axis])
        if length is not None and length <= _LONGEST_SERIAL_SCAN:
            return serial
        doubled = tirx.SeqStmt(
            [parallel_loops(op.shape, start), rounds(out, op.shape, axis, extend)]
        )
        if length is not None:
            return doubled
        return tirx.IfThenElse(op.shape[axis] > _LONGEST_SERIAL_SCAN, doubled, serial)

    return statement_stage(op.shape, dtype, [x], body, op.name)


@lowering("multinomial_from_uniform")
def multinomial(builder: BlockBuilder, call: Call) -> Expr:
    probabilities, uniform, rows = call.args

    def compute(op: Op, cumulative: te.Tensor, sample: te.Tensor, row: te.Tensor) -> te.Tensor:
        def passed(i: Expr, k: Expr) -> Expr:
            return (wide(cumulative(row(i, 0), k)) <= wide(sample(i, 0))).astype("int64")

        last = cumulative.shape[1] - 1
        return te.compute(
            op.shape, lambda i, _: fold("sum", [last], lambda k: passed(i, k)), op.name
        )

    cumulative = builder.emit(relax.op.cumsum(probabilities, 1, wide_dtype(probabilities.ty.dtype)))
    checked = checked_indices(builder, call, rows, [probabilities.ty.shape[0]])
    return call_kernel(builder, call, compute, cumulative, uniform, checked)
