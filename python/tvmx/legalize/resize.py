"""Image resizing in any layout, one axis at a time."""

from collections.abc import Callable

from tvm import te, tirx
from tvm.ir import Expr

from tvmx.legalize.layouts import Axes, Image, Layout
from tvmx.legalize.scalars import cast, like, wide
from tvmx.legalize.stages import same, static
from tvmx.legalize.table import Op, kernel

# Absorbs the rounding error of a position that should be a whole number.
_SLACK = 1e-5


@kernel("image.resize2d", "image.resize3d")
def resize(op: Op, data: te.Tensor, _: object) -> te.Tensor:
    layout = Layout(op.attrs.layout)
    image, new = Image(data, layout), layout.extents(op.shape)
    axes = {
        axis: _Axis(op, n, image.extents[axis], new[axis]) for n, axis in enumerate(layout.spatial)
    }
    method = op.attrs.method.lower()
    if method not in ("nearest_neighbor", "linear", "cubic"):
        raise ValueError(f"there is no resize method {method!r}")
    if method != "nearest_neighbor":
        for name, axis in reversed(axes.items()):
            image = _interpolate(image, name, axis, method)

    sources = {a: axes[a].nearest() for a in axes if method == "nearest_neighbor"}

    def value(at: Axes) -> Expr:
        result = cast(image(at | {a: sources[a](at[a]) for a in sources}), op.dtype)
        if op.attrs.coordinate_transformation_mode != "tf_crop_and_resize":
            return result
        outside = cast(tirx.const(op.attrs.extrapolation_value, "float32"), op.dtype)
        return tirx.Select(tirx.all(*(axes[a].is_inside(at[a]) for a in axes)), result, outside)

    return layout.compute(op.shape, value, op.name)


class _Axis:
    """Maps the indices of one axis of the result to positions in the input."""

    def __init__(self, op: Op, number: int, old: Expr, new: Expr) -> None:
        self._attrs = op.attrs
        self._number = number
        self._dtype = "float64" if op.dtype == "float64" else "float32"
        self.old, self.new = old, new

    def position(self, i: Expr) -> Expr:
        mode = self._attrs.coordinate_transformation_mode
        x, old, new = (n.astype(self._dtype) for n in (i, self.old, self.new))
        half, scale = like(x, 0.5), old / new
        corner_step = (old - 1) / tirx.max(new - 1, like(x, 1))
        if mode == "half_pixel":
            return (x + half) * scale - half
        if mode == "pytorch_half_pixel":
            return tirx.Select(self.new > 1, (x + half) * scale - half, like(x, 0))
        if mode == "tf_half_pixel_for_nn":
            return (x + half) * scale
        if mode == "asymmetric":
            return x * scale
        if mode == "align_corners":
            return x * corner_step
        if mode == "tf_crop_and_resize":
            roi = [like(x, float(getattr(edge, "value", edge))) for edge in self._attrs.roi]
            # Only `resize3d` lists its region from the last axis to the first.
            place = self._number if len(roi) == 4 else 2 - self._number
            start, end = roi[place], roi[place + len(roi) // 2]
            spread = start * (old - 1) + x * (end - start) * corner_step
            return tirx.Select(self.new > 1, spread, half * (start + end) * (old - 1))
        raise ValueError(f"there is no coordinate_transformation_mode {mode!r}")

    def is_inside(self, i: Expr) -> Expr:
        position = self.position(i)
        return tirx.all(position >= 0, position <= (self.old - 1).astype(self._dtype))

    def clamp(self, i: Expr) -> Expr:
        return tirx.max(tirx.min(i, self.old - 1), 0)

    def table(self, value: Callable[[Expr], Expr]) -> te.Tensor:
        """A stage of its own, since every row of the image needs the same values."""
        return te.compute([self.new], value, name="table")

    def nearest(self) -> Callable[[Expr], Expr]:
        """Return the map from an index of the result to one of the input."""
        mode = self._attrs.coordinate_transformation_mode
        rounding = self._attrs.rounding_method or ("round" if mode == "align_corners" else "floor")
        if (mode, rounding) == ("asymmetric", "floor"):
            is_whole = static(self.old) and same(self.new % self.old, 0)
            if is_whole:
                return lambda i: i // (self.new // self.old)
            return self.table(lambda i: i * self.old // self.new)
        return self.table(lambda i: self._rounded(i, rounding))

    def _rounded(self, i: Expr, rounding: str) -> Expr:
        x = self.position(i)
        rounded = {
            "round": tirx.round(x),
            "round_prefer_floor": tirx.ceil(x - like(x, 0.5)),
            "round_prefer_ceil": tirx.floor(x + like(x, 0.5)),
            "floor": tirx.floor(x + like(x, _SLACK)),
            "ceil": tirx.ceil(x - like(x, _SLACK)),
        }
        if rounding not in rounded:
            raise ValueError(f"there is no rounding_method {rounding!r}")
        return self.clamp(rounded[rounding].astype("int64"))

    def taps(self, i: Expr, method: str) -> list[tuple[Expr, Expr]]:
        """Return the inputs that an element is made of, with their weights."""
        position = self.position(i)
        left = tirx.floor(position).astype("int64")
        t = position - tirx.floor(position)
        if method == "linear":
            return [(left, 1 - t), (left + 1, t)]
        a = like(t, self._attrs.cubic_alpha)
        near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
        far = [a * d * (d - 1) * (d - 1) for d in (t, 1 - t)]
        places, weights = [left + n for n in (-1, 0, 1, 2)], [far[0], *near, far[1]]
        if self._attrs.cubic_exclude:
            weights = [
                tirx.Select(tirx.all(place >= 0, place < self.old), weight, like(t, 0))
                for place, weight in zip(places, weights, strict=True)
            ]
            weights = [weight / sum(weights[1:], weights[0]) for weight in weights]
        return list(zip(places, weights, strict=True))


def _interpolate(image: Image, name: str, axis: _Axis, method: str) -> Image:
    def tables(tap: int) -> tuple[te.Tensor, te.Tensor]:
        places = axis.table(lambda i: axis.clamp(axis.taps(i, method)[tap][0]))
        return places, axis.table(lambda i: axis.taps(i, method)[tap][1])

    taps = [tables(tap) for tap in range(2 if method == "linear" else 4)]

    def value(at: Axes) -> Expr:
        first, *rest = (
            wide(image(at | {name: places(at[name])})).astype(weights.dtype) * weights(at[name])
            for places, weights in taps
        )
        return sum(rest, first)

    return image.resized({name: axis.new}, value, f"resize_{name.lower()}")
