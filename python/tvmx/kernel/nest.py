"""A loop nest that fills one tensor, with the stages inlined into it as named values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tvm import ir, sym, tirx

from tvmx.kernel.index import (
    Index,
    as_expr,
    as_index,
    ceil_div,
    dot,
    estimate,
    is_static,
    product,
    quotient,
    row_major,
    substitute,
    variables,
)
from tvmx.kernel.simplify import simplify_index
from tvmx.kernel.stages import Tensor

CALL_COST = 8  # of a function such as exp, in additions


@dataclass(frozen=True, eq=False)
class Access:
    """One element of a tensor. The coordinates are over a nest's axes and named values."""

    tensor: Tensor
    coords: tuple[Index, ...]


@dataclass(frozen=True, eq=False)
class Reduction:
    result: ir.Var
    axes: list[ir.Var]
    combiner: type
    init: ir.Expr
    term: ir.Expr


@dataclass(frozen=True)
class Offset:
    """Where an access lands: `rest` plus each axis times its stride."""

    strides: dict[ir.Var, Index]  # the axes that it is linear in, with 0 for those it ignores
    rest: Index

    def is_affine(self) -> bool:
        return is_static(self.rest)


# An expression here holds no loads: each load is an Access with a name of its own.
Definition: TypeAlias = ir.Expr | Access | Reduction


@dataclass(eq=False)
class Nest:
    """`output = value` at every point of `axes`. At most one of its values is a reduction."""

    output: Access
    axes: list[ir.Var]  # in the output's order, without those of extent 1
    extents: dict[ir.Var, Index]  # of these and of the reduction's axes
    value: ir.Var
    values: dict[ir.Var, Definition] = field(default_factory=dict)
    reduction: Reduction | None = None
    # The element of an inlined stage that a name stands for.
    origins: dict[ir.Var, Access] = field(default_factory=dict)
    _offsets: dict[tuple[Access, bool], Offset] = field(default_factory=dict)
    _aligned: dict[tuple[Index, ir.Var, int], list[int] | None] = field(default_factory=dict)
    _reached: dict[ir.Var, dict[ir.Var, None]] = field(default_factory=dict)

    def size(self, axes: Iterable[ir.Var] | None = None) -> Index:
        """The number of points along some axes, by default all, the reduction's too."""
        return product(self.extents[axis] for axis in (self.extents if axes is None else axes))

    def work(self) -> int:
        """Roughly how many scalar operations the nest does."""
        inner = self.reached(self.reduction.term) if self.reduction else {}

        def cost(names: Iterable[ir.Var]) -> int:
            values = (self.values[name] for name in names if name in self.values)
            return sum(CALL_COST if isinstance(value, ir.Call) else 1 for value in values)

        outer = cost(name for name in self.values if name not in inner)
        return estimate(self.size()) * cost(inner) + estimate(self.size(self.axes)) * outer

    def reached(self, expr: Index) -> dict[ir.Var, None]:
        """The axes and names that an expression depends on, through the names' definitions."""
        found: dict[ir.Var, None] = {}
        for var in variables(expr):
            if var not in self._reached:
                inner = [self.reached(part) for part in parts(self.values.get(var))]
                self._reached[var] = {var: None} | {v: None for names in inner for v in names}
            found |= self._reached[var]
        return found

    def loads(self, expr: Index | None = None) -> Iterator[Access]:
        """The accesses that an expression needs, by default the whole nest's."""
        for var in self.values if expr is None else self.reached(expr):
            if isinstance(definition := self.values.get(var), Access):
                yield definition

    def offset(self, access: Access, strides: Sequence[Index] | None = None) -> Offset:
        """Locate an access in its tensor: compact, or else laid out with these strides."""
        key = (access, strides is None)
        if key not in self._offsets:
            flat = dot(access.coords, row_major(access.tensor.shape) if key[1] else strides or ())
            self._offsets[key] = self._split_linear(flat)
        return self._offsets[key]

    def aligned_stride(self, offset: Offset, axis: ir.Var, run: int) -> int | None:
        """The stride, if 0 or 1, within each aligned run of an axis that a reshape cuts up."""
        places = self.aligned_places(offset, axis, run)
        return next((s for s in (0, 1) if places == [s * step for step in range(run)]), None)

    def aligned_places(self, offset: Offset, axis: ir.Var, run: int) -> list[int] | None:
        """How far each element of an aligned run lies from its first, if all runs are alike."""
        key = (offset.rest, axis, run)
        if key not in self._aligned:
            self._aligned[key] = None
            if not any(var in self.values for var in variables(offset.rest)):
                start, step = tirx.Var("start", "int64"), tirx.Var("step", "int64")
                extents = self.extents | {start: ceil_div(self.extents[axis], run), step: run}
                first, later = (substitute(offset.rest, {axis: start * run + i}) for i in (0, step))
                gap = as_expr(simplify_index(later - first, extents))
                if all(map(step.same_as, variables(gap))):
                    gaps = (self.simplify(substitute(gap, {step: n})) for n in range(run))
                    places = [place for place in gaps if isinstance(place, int)]
                    self._aligned[key] = places if len(places) == run else None
        return self._aligned[key]

    def simplify(self, index: Index) -> Index:
        return simplify_index(index, self.extents)

    def split(self, axis: ir.Var, inner: int) -> "Nest":
        """The same nest, with an axis of its output cut into groups of `inner`, a divisor."""
        group, member = tirx.Var("group", "int64"), tirx.Var("member", "int64")
        halves = {group: quotient(self.extents[axis], inner), member: inner}
        extents: dict[ir.Var, Index] = {}
        for other, extent in self.extents.items():
            extents |= halves if other.same_as(axis) else {other: extent}
        return self.rewritten(lambda x: substitute(x, {axis: group * inner + member}), extents)

    def part(self, axis: ir.Var, first: Index, count: Index) -> "Nest":
        """A nest that fills only `count` places along an axis."""
        extents, place = self.extents | {axis: count}, axis + first
        if is_static(count, 1):
            del extents[axis]
            place = first
        return self.rewritten(lambda x: substitute(x, {axis: place}), extents)

    def rewritten(
        self, rewrite: Callable[[ir.Expr], ir.Expr], extents: dict[ir.Var, Index]
    ) -> "Nest":
        """A nest over these axes, with its expressions rewritten, less those no longer needed."""
        reduced = set(self.reduction.axes if self.reduction else ())
        result = Nest(self.output, [a for a in extents if a not in reduced], extents, self.value)

        def moved(value: Any) -> Any:
            if isinstance(value, Access):
                return replace(value, coords=tuple(result.simplify(moved(c)) for c in value.coords))
            if isinstance(value, Reduction):
                result.reduction = replace(value, init=moved(value.init), term=moved(value.term))
                return result.reduction
            return value if is_static(value) else rewrite(value)

        result.output = moved(self.output)
        needed: dict[ir.Var, Definition] = {}
        pending = [self.value]
        while pending:
            if (name := pending.pop()) in self.values and name not in needed:
                needed[name] = moved(self.values[name])
                pending += [var for part in parts(needed[name]) for var in variables(part)]
        result.values = {name: needed[name] for name in self.values if name in needed}
        result.origins = self.origins
        return result

    def _split_linear(self, flat: Index) -> Offset:
        strides: dict[ir.Var, Index] = {}
        rest = self.simplify(flat)
        for axis in self.extents:
            used = variables(rest)
            if any(axis in self.reached(var) for var in used if var in self.values):
                continue
            if not any(axis.same_as(var) for var in used):
                strides[axis] = 0
            elif line := sym.detect_linear_equation(rest, [axis]):
                slope, base = line
                if not any(var in self.extents or var in self.values for var in variables(slope)):
                    strides[axis], rest = as_index(slope), as_index(base)
        return Offset(strides, rest)


def empty_nest(tensor: Tensor) -> Nest:
    """The loops that fill a tensor. The value is left to define."""
    shape = tensor.shape
    coords = [0 if is_static(n, 1) else tirx.Var(f"i{d}", "int64") for d, n in enumerate(shape)]
    extents = {axis: n for axis, n in zip(coords, shape, strict=True) if not is_static(axis)}
    return Nest(Access(tensor, tuple(coords)), list(extents), extents, tirx.Var("v", tensor.dtype))


def copy_nest(source: Tensor, order: Sequence[int]) -> Nest:
    """A nest that copies a tensor into a new one, with the dimensions in this order."""
    nest = empty_nest(replace(source, shape=tuple(source.shape[d] for d in order), param=None))
    coords = (nest.output.coords[order.index(dim)] for dim in range(len(order)))
    nest.values[nest.value] = Access(source, tuple(coords))
    return nest


def parts(definition: Definition | None) -> Sequence[Index]:
    """The expressions that a definition is made of."""
    if definition is None:
        return ()
    if isinstance(definition, Access):
        return definition.coords
    if isinstance(definition, Reduction):
        return (definition.init, definition.term)
    return (definition,)
