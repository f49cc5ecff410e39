"""Vector loads, stores, loops and shuffles. A vector of one lane is a scalar."""

from collections.abc import Callable
from dataclasses import dataclass

from tvm import DataType, ir, tirx

from tvmx.cpu.bfloat16 import BFLOAT16, stored_as, widen
from tvmx.cpu.builder import Builder
from tvmx.cpu.wrapping import may_wrap, wrapping
from tvmx.kernel.extremes import is_number, keeping_nan, may_drop_nan
from tvmx.kernel.index import Index, as_expr, greatest, is_static, least, quotient
from tvmx.kernel.stages import dtype_of

# Shuffles are cheapest within such parts of a vector.
SEGMENT_BYTES = 16


@dataclass(frozen=True)
class Lanes:
    count: int = 1
    mask: ir.Expr | None = None  # the lanes in use, if not all

    def of(self, dtype: str) -> str:
        return stored_as(dtype) + ("" if self.count == 1 else f"x{self.count}")

    def spread(self, value: ir.Expr) -> ir.Expr:
        return value if value.ty.dtype.lanes == self.count else tirx.Broadcast(value, self.count)

    def filled(self, value: ir.Expr, filler: ir.Expr) -> ir.Expr:
        """A vector with `filler` in the lanes that are not in use, which may hold anything."""
        return value if self.mask is None else tirx.Select(self.mask, value, filler)

    def ramp(self, first: Index, stride: Index = 1) -> ir.Expr:
        if self.count == 1:
            return as_expr(first)
        return tirx.Ramp(as_expr(first), as_expr(stride), self.count)

    def fitting(self, extent: Index) -> "Lanes":
        """No more lanes than an axis of this extent can use."""
        if isinstance(extent, int) and self.count > 1 and extent <= self.count // 2:
            return Lanes(self.count // 2).fitting(extent)
        return self

    def can_shuffle(self, stride: int) -> bool:
        """Whether `load_strided` is faster than a load for each lane."""
        return 0 < abs(stride) <= min(4, self.count // 2)

    def first(self, used: Index) -> "Lanes":
        """Only the lanes below `used`."""
        if isinstance(used, int) and used >= self.count:
            return self
        limit = as_expr(greatest(least(used, self.count), 0)).astype("int32")
        return Lanes(self.count, tirx.Ramp(0, 1, self.count) < self.spread(limit))


SCALAR = Lanes()


def element_type(buffer: ir.Var) -> str:
    return str(buffer.ty.dtype.dtype)


def convert(value: ir.Expr, source: str, dtype: str) -> ir.Expr:
    """Cast a value whose elements have the type `source`, or are the words of a bfloat16."""
    value = widen(value) if source == BFLOAT16 else value
    return value.astype(Lanes(value.ty.dtype.lanes).of(dtype))


def load(buffer: ir.Var, offset: Index, lanes: Lanes) -> ir.Expr:
    if lanes.mask is None:
        return tirx.BufferLoad(buffer, [lanes.ramp(offset)])
    dtype = lanes.of(element_type(buffer))
    return tirx.op.masked_load(dtype, buffer, lanes.ramp(offset), lanes.mask)


def load_wide(b: Builder, buffer: ir.Var, offset: Index, lanes: Lanes) -> ir.Expr:
    """Like `load`, for what may not fit a register. LLVM gets a split mask wrong."""
    fit = b.cpu.lanes(DataType(element_type(buffer)).itemsize)
    if lanes.mask is None or lanes.count <= fit:
        return load(buffer, offset, lanes)
    parts = []
    for start in range(0, lanes.count, fit):
        mask = tirx.Shuffle([lanes.mask], list(range(start, start + fit)))
        parts.append(b.let(load(buffer, offset + start, Lanes(fit, mask))))
    return tirx.Shuffle(parts, list(range(lanes.count)))


def load_strided(b: Builder, buffer: ir.Var, offset: Index, stride: int, lanes: Lanes) -> ir.Expr:
    """Read every `stride`th element by whole vectors and a shuffle. None lies past the last."""
    count, size = lanes.count, abs(stride)
    span = size * (count - 1) + 1
    places = [lane * stride - min(stride, 0) * (count - 1) for lane in range(count)]
    lowest = offset - places[0]
    starts = [min(start, span - count) for start in range(0, span, count)]
    parts = []
    for start in starts:
        used = Lanes(count)
        if lanes.mask is not None:
            owners = [
                places.index(p) if p in places else count for p in range(start, start + count)
            ]
            never = lanes.spread(tirx.const(False, "bool"))
            used = Lanes(count, tirx.Shuffle([lanes.mask, never], owners))
        parts.append(b.let(load_wide(b, buffer, lowest + start, used)))
    return tirx.Shuffle(parts, [p // count * count + p - starts[p // count] for p in places])


def load_repeated(b: Builder, buffer: ir.Var, offset: Index, places: list[int]) -> ir.Expr:
    """Read one vector, no further than needed, and give each lane the element at its place."""
    vector = load_wide(b, buffer, offset, Lanes(len(places)).first(max(places) + 1))
    return tirx.Shuffle([b.let(vector)], places)


def store(b: Builder, buffer: ir.Var, offset: Index, value: ir.Expr, lanes: Lanes) -> None:
    value, index = b.kept_wide(lanes.spread(value)), lanes.ramp(offset)
    if lanes.mask is None:
        b.emit(tirx.BufferStore(buffer, value, [index]))
    else:
        b.emit(tirx.Evaluate(tirx.op.masked_store(buffer, value, index, lanes.mask)))


def for_vectors(
    b: Builder,
    count: Index,
    lanes: Lanes,
    body: Callable[[Index, Lanes], None],
    ragged: bool = True,
) -> None:
    """Cover `count` elements: whole vectors, then, if it may be `ragged`, a masked one."""
    whole = b.index(quotient(count, lanes.count))
    if not is_static(whole, 0):
        with b.loop(whole, name="v") as vector:
            body(vector * lanes.count, lanes)
    done = whole * lanes.count
    if ragged and lanes.count > 1 and not is_static(count - done, 0):
        with b.when(done < count):
            body(done, lanes.first(count - done))


def combine(b: Builder, combiner: type, first: ir.Expr, second: ir.Expr) -> ir.Expr:
    """Apply a binary operator. A max or min keeps NaN, and unsigned numbers wrap."""
    if may_wrap(combiner, first):
        return b.let(wrapping(combiner, b.let(first), b.let(second)))
    if not may_drop_nan(combiner, first):
        return combiner(first, second)
    return keeping_nan(combiner, *(x if is_number(x) else b.let(x) for x in (first, second)))


def fold_lanes(b: Builder, vector: ir.Expr, combiner: type) -> ir.Expr:
    """Combine the lanes of a vector into a scalar."""
    while (count := vector.ty.dtype.lanes) > 1:
        vector = b.let(vector)
        halves = range(count // 2), range(count // 2, count)
        vector = combine(b, combiner, *(tirx.Shuffle([vector], list(half)) for half in halves))
    return b.let(vector)


def any_lane(b: Builder, condition: ir.Expr) -> ir.Expr:
    if condition.ty.dtype.lanes == 1:
        return condition
    return b.let(tirx.call_llvm_pure_intrin("bool", "llvm.vector.reduce.or", condition))


def transpose(b: Builder, rows: list[ir.Expr]) -> list[ir.Expr]:
    """Transpose a square of vectors: swap segments across its diagonal, then zip within them."""
    size = len(rows)
    segment = min(size, SEGMENT_BYTES // DataType(dtype_of(rows[0]).split("x")[0]).itemsize)
    rows = [b.let(row) for row in rows]
    block = size // 2
    while block >= segment:
        low = [size + lane - block if lane & block else lane for lane in range(size)]
        high = [size + lane if lane & block else lane + block for lane in range(size)]
        for top in (row for row in range(size) if not row & block):
            pair = [rows[top], rows[top + block]]
            rows[top] = b.let(tirx.Shuffle(pair, low))
            rows[top + block] = b.let(tirx.Shuffle(pair, high))
        block //= 2
    half = segment // 2
    halved = [i - i % segment + i % segment // 2 for i in range(size)]
    zips = [[start + halved[lane] + lane % 2 * size for lane in range(size)] for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [
            b.let(tirx.Shuffle([rows[top], rows[top + half]], zips[row % 2]))
            for row, top in enumerate(halved)
        ]
    return rows
