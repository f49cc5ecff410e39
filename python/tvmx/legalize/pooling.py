"""Max, average and adaptive pooling, in any rank and layout."""

from collections.abc import Callable, Sequence

from tvm import te, tirx
from tvm.ir import Expr

from tvmx.legalize.convolution import window_attrs
from tvmx.legalize.layouts import Axes, Image, Layout
from tvmx.legalize.scalars import (
    average,
    index,
    is_float,
    is_nan,
    like,
    limits,
    sum_dtype,
    wide,
    wide_dtype,
)
from tvmx.legalize.stages import Index, flatten_index, fold, on_gpu, product, same, static
from tvmx.legalize.table import Op, kernel


class _Windows:
    """Where the windows of a pooling op lie. `shape` has one element for each."""

    def __init__(self, op: Op, data: te.Tensor, shape: Index) -> None:
        self._op = op
        self._shape = shape
        self._image = Image(data, op.attrs.layout)
        self._axes = self._image.layout.spatial
        self._stride, self._dilation, self._before, self._after = window_attrs(op, self._axes)
        self._size = dict(zip(self._axes, map(int, op.attrs.pool_size), strict=True))
        self.box = [index(self._size[a]) for a in self._axes]
        self.out = Layout(op.attrs.out_layout)

    def pool(self, kind: str, fill: Expr) -> Image:
        """Fold each window, with `fill` in the padding."""
        *outer, last = self._axes
        overlaps = self._size[last] > self._stride[last]
        holds_lanes = self._image.layout.innermost == last and not on_gpu()
        if not (overlaps and holds_lanes and any(self._size[a] > 1 for a in outer)):
            return self.reduce(kind, self.reader(fill))
        # A CPU's vectors are slow to step along their own axis, so the others are folded first.
        read, windows = self._reader(self._image, outer, fill), self.out.extents(self._shape)
        rows = self._image.resized(
            {a: windows[a] for a in outer},
            lambda at: fold(kind, self.box[:-1], lambda *offsets: read(at, *offsets)),
            "rows",
        )
        along = self._reader(rows, [last], fill)
        pooled = self.out.compute(
            self._shape, lambda at: fold(kind, self.box[-1:], lambda k: along(at, k)), "pool"
        )
        return Image(pooled, self.out)

    def reader(self, fill: Expr) -> Callable[..., Expr]:
        """Return `read(window, *offsets)`, which gives `fill` in the padding."""
        return self._reader(self._image, self._axes, fill)

    def _reader(self, image: Image, axes: Sequence[str], fill: Expr) -> Callable[..., Expr]:
        windows = self.out.extents(self._shape)
        reach = {
            a: (windows[a] - 1) * self._stride[a] + (self._size[a] - 1) * self._dilation[a] + 1
            for a in axes
            if self._before[a] or self._after[a] or self._op.attrs.ceil_mode
        }
        if reach:
            image = image.padded(self._before, reach, fill)

        def read(at: Axes, *offsets: Expr) -> Expr:
            source = {
                a: at[a] * self._stride[a] + offset * self._dilation[a]
                for a, offset in zip(axes, offsets, strict=True)
            }
            return image(at | source).astype(fill.ty)

        return read

    def reduce(self, kind: str, term: Callable[..., Expr]) -> Image:
        def value(at: Axes) -> Expr:
            return fold(kind, self.box, lambda *offsets: term(at, *offsets))

        return Image(self.out.compute(self._shape, value, f"pool_{kind}"), self.out)

    def spread(self, at: Axes, share: Callable[[Axes, Expr], Expr]) -> Expr:
        """Sum `share(window, place in it)` over the windows that hold an input element."""
        windows = self.out.extents(self._shape)

        def term(*offsets: Expr) -> Expr:
            window, inside = dict(at), []
            for a, offset in zip(self._axes, offsets, strict=True):
                start = at[a] + self._before[a] - offset * self._dilation[a]
                window[a] = start // self._stride[a]
                inside += [start >= 0, start % self._stride[a] == 0, window[a] < windows[a]]
            value = share(window, flatten_index(offsets, self.box))
            return tirx.if_then_else(tirx.all(*inside), value, like(value, 0))

        return fold("sum", self.box, term)

    def counts(self) -> Callable[[Axes], Expr]:
        """Return `count` as a float, from a stage of its own, since every channel needs it."""
        if not is_float(self._op.dtype):
            return self.count
        extents = self.out.extents(self._shape)
        table = te.compute(
            [extents[a] for a in self._axes],
            lambda *i: self.count(dict(zip(self._axes, i, strict=True))).astype(
                wide_dtype(self._op.dtype)
            ),
            name="counts",
        )
        return lambda at: table(*(at[a] for a in self._axes))

    def count(self, at: Axes) -> Expr:
        """Return how many elements the average of a window is over."""
        return product(self._count_along(axis, at[axis]) for axis in self._axes)

    def _count_along(self, axis: str, window: Expr) -> Expr:
        before, after, step = self._before[axis], self._after[axis], self._dilation[axis]
        start = window * self._stride[axis] - before
        end = self._image.extents[axis]
        first, last = index(0), index(self._size[axis])
        if self._op.attrs.count_include_pad:
            end, before, after = end + after, 0, 0
        if before:
            first = tirx.max(first, tirx.ceildiv(0 - start, step))
        if after or self._op.attrs.ceil_mode:
            last = tirx.min(last, tirx.ceildiv(end - start, step))
        return tirx.max(last - first, 1)


@kernel("nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d")
def max_pool(op: Op, data: te.Tensor) -> te.Tensor:
    windows = _Windows(op, data, op.shape)
    return windows.pool("max", limits(wide_dtype(op.dtype))[0]).tensor


@kernel("nn.avg_pool1d", "nn.avg_pool2d", "nn.avg_pool3d")
def avg_pool(op: Op, data: te.Tensor) -> te.Tensor:
    windows = _Windows(op, data, op.shape)
    total = windows.pool("sum", tirx.const(0, sum_dtype(op.dtype)))
    count = windows.counts()
    return windows.out.compute(op.shape, lambda at: average(total(at), count(at)), op.name)


@kernel("grad.max_pool2d_backward")
def max_pool_backward(op: Op, gradient: te.Tensor, data: te.Tensor) -> te.Tensor:
    """A window's gradient goes to its first maximum."""
    windows = _Windows(op, data, gradient.shape)
    read = windows.reader(limits(wide_dtype(op.dtype))[0])
    peak = windows.reduce("max", read)

    def rank(at: Axes, *offsets: Expr) -> Expr:
        value, place = read(at, *offsets), flatten_index(offsets, windows.box)
        wins = tirx.any(tirx.EQ(value, peak(at)), is_nan(value))
        return tirx.Select(wins, place, product(windows.box))

    winner = windows.reduce("min", rank)

    def share(window: Axes, place: Expr) -> Expr:
        value = wide(windows.out.read(gradient, window))
        return tirx.Select(tirx.EQ(winner(window), place), value, like(value, 0))

    return Layout(op.attrs.layout).compute(op.shape, lambda at: windows.spread(at, share), op.name)


@kernel("grad.avg_pool2d_backward")
def avg_pool_backward(op: Op, gradient: te.Tensor, data: te.Tensor) -> te.Tensor:
    windows = _Windows(op, data, gradient.shape)

    def share(window: Axes, _: Expr) -> Expr:
        return average(wide(windows.out.read(gradient, window)), windows.count(window))

    return Layout(op.attrs.layout).compute(op.shape, lambda at: windows.spread(at, share), op.name)


@kernel("nn.adaptive_avg_pool1d", "nn.adaptive_avg_pool2d", "nn.adaptive_avg_pool3d")
def adaptive_avg_pool(op: Op, data: te.Tensor) -> te.Tensor:
    image, out = Image(data, op.attrs.layout), Layout(op.attrs.out_layout)
    axes, old, new = image.layout.spatial, image.extents, out.extents(op.shape)
    ragged = [a for a in axes if not same(old[a], new[a]) and static(old[a] % new[a]) != 0]
    longest = {a: index(1) if same(old[a], new[a]) else old[a] // new[a] for a in axes}
    longest |= {a: longest[a] + 2 for a in ragged}

    def start(at: Axes, a: str) -> Expr:
        if a in ragged:
            return at[a] * old[a] // new[a]
        return index(0) if same(new[a], 1) else at[a] * longest[a]

    def length(at: Axes, a: str) -> Expr:
        if a in ragged:
            return tirx.ceildiv((at[a] + 1) * old[a], new[a]) - start(at, a)
        return longest[a]

    def term(at: Axes, *offsets: Expr) -> Expr:
        offset = dict(zip(axes, offsets, strict=True))
        value = image(at | {a: start(at, a) + offset[a] for a in axes}).astype(sum_dtype(op.dtype))
        if not ragged:
            return value
        inside = tirx.all(*(offset[a] < length(at, a) for a in ragged))
        return tirx.if_then_else(inside, value, tirx.const(0, str(value.ty)))

    box = [longest[a] for a in axes]
    sums = out.compute(op.shape, lambda at: fold("sum", box, lambda *k: term(at, *k)), "pool_sum")
    return out.compute(
        op.shape,
        lambda at: average(out.read(sums, at), product(length(at, a) for a in axes)),
        op.name,
    )
