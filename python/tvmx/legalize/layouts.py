"""Reads and writes tensors by axis letter, in any of TVM's layouts (NCHW, NHWC, NCHW4c...)."""

import re
from collections.abc import Callable, Mapping

from tvm import te, tirx
from tvm.ir import Expr

from tvmx.legalize.scalars import index
from tvmx.legalize.stages import Index

# An index or a shape, keyed by capital letter.
Axes = dict[str, Expr]


class Layout:
    def __init__(self, name: str) -> None:
        parts = re.findall(r"(\d*)([A-Za-z])", name)
        self._letters = [letter for _, letter in parts]
        self._chunk = {letter.upper(): int(size) for size, letter in parts if size}
        self.innermost = self._letters[-1]
        self.spatial = [letter for letter in "DHW" if letter in self._letters]

    def extents(self, shape: Index) -> Axes:
        return {
            letter: extent * self._chunk.get(letter, 1)
            for letter, extent in zip(self._letters, shape, strict=True)
            if letter.isupper()
        }

    def read(self, tensor: te.Tensor, at: Mapping[str, Expr]) -> Expr:
        def component(letter: str) -> Expr:
            whole, chunk = at[letter.upper()], self._chunk.get(letter.upper())
            return whole if chunk is None else whole // chunk if letter.isupper() else whole % chunk

        return tensor(*map(component, self._letters))

    def compute(self, shape: Index, value: Callable[[Axes], Expr], name: str) -> te.Tensor:
        def body(*indices: Expr) -> Expr:
            at = dict(zip(self._letters, indices, strict=True))
            for letter, chunk in self._chunk.items():
                at[letter] = at[letter] * chunk + at.pop(letter.lower())
            return value(at)

        return te.compute(shape, body, name=name)

    def plain(self) -> "Layout":
        """Return this layout without its chunks."""
        return Layout("".join(filter(str.isupper, self._letters)))


class Image:
    """A tensor with its layout."""

    def __init__(self, tensor: te.Tensor, layout: str | Layout) -> None:
        self.tensor = tensor
        self.layout = layout if isinstance(layout, Layout) else Layout(layout)
        self.extents = self.layout.extents(tensor.shape)

    def __call__(self, at: Mapping[str, Expr]) -> Expr:
        return self.layout.read(self.tensor, at)

    def resized(self, extents: Axes, value: Callable[[Axes], Expr], name: str) -> "Image":
        """Return a stage with this one's axis order and some other extents."""
        layout = self.layout.plain()
        shape = list({**self.extents, **extents}.values())
        return Image(layout.compute(shape, value, name), layout)

    def padded(self, before: Mapping[str, int], extents: Axes, fill: Expr) -> "Image":
        """Return a stage of the given extents that holds this one, `before` elements in."""

        def value(at: Axes) -> Expr:
            inside = []
            for axis in extents:
                start = index(before[axis])
                inside += [start <= at[axis], at[axis] < self.extents[axis] + start]
            source = at | {axis: at[axis] - before[axis] for axis in extents}
            return tirx.if_then_else(tirx.all(*inside), self(source).astype(fill.ty), fill)

        return self.resized(extents, value, "pad")
