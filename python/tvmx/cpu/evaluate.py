"""Emits the values of a nest at one point, or at a vector of points along one axis."""

from dataclasses import dataclass, field, replace

from tvm import DataType, ir, sym, tirx

from tvmx.cpu import bfloat16, vectors
from tvmx.cpu.bfloat16 import BFLOAT16
from tvmx.cpu.builder import Builder
from tvmx.cpu.division import DIVISIONS, divide
from tvmx.cpu.pairs import round_operand
from tvmx.cpu.vector_math import emit_function, has_vector_code
from tvmx.cpu.vectors import SCALAR, Lanes
from tvmx.cpu.wrapping import may_wrap
from tvmx.kernel.axes import offset_of
from tvmx.kernel.extremes import would_fold_as_integers
from tvmx.kernel.index import (
    Env,
    Index,
    as_expr,
    as_index,
    dot,
    greatest,
    is_static,
    least,
    product,
    substitute,
)
from tvmx.kernel.index import variables as variables_in
from tvmx.kernel.nest import Access, Nest, parts
from tvmx.kernel.simplify import divides_a_difference
from tvmx.kernel.stages import (
    ORDERINGS,
    conjuncts,
    dtype_of,
    is_call,
    operands,
    subexpressions,
    with_operands,
)

_VECTOR_CALLS = {
    *("prim.if_then_else", "prim.ceil", "tirx.floor", "tirx.trunc", "tirx.round", "tirx.nearbyint"),
    *("tirx.fabs", "tirx.sqrt", "tirx.rsqrt", "tirx.isnan", "tirx.fma", "tirx.reinterpret"),
}
_FAR = 2**24  # no vector's lanes span as much


@dataclass(frozen=True)
class Point:
    """A position in a nest. With an `axis`, the lanes run along it from that position."""

    b: Builder
    nest: Nest
    env: Env
    axis: ir.Var | None = None
    lanes: Lanes = SCALAR
    # Values already emitted at this point. A caller may supply some, such as a reduction's.
    known: dict[ir.Expr, ir.Expr] = field(default_factory=dict)
    under_guard: bool = False  # the mask comes from a condition, so it may leave no lane at all

    def value(self, expr: ir.Expr) -> ir.Expr:
        """Emit an expression. The result is a scalar if it is the same in every lane."""
        if isinstance(expr, ir.Var):
            if expr not in self.known:
                self.known[expr] = self._variable(expr)
            return self.known[expr]
        if is_call(expr, "prim.if_then_else"):
            return self._choose(*expr.args)
        if isinstance(expr, ORDERINGS) and (mask := self._compare_lanes(expr)) is not None:
            return mask
        if isinstance(expr, tirx.Cast) and dtype_of(expr) == "int32" and self._is_lanes(expr.value):
            first = as_expr(self.env[expr.value]).astype("int32")
            return self.b.let(tirx.Ramp(first, 1, self.lanes.count), "lanes")
        args = [self.value(operand) for operand in operands(expr)]
        if not args:
            return bfloat16.constant(expr.value) if dtype_of(expr) == BFLOAT16 else expr
        if not bfloat16.computes_with_it(expr):
            return self._apply(expr, args, dtype_of(expr))
        pairs = zip(operands(expr), args, strict=True)
        args = [bfloat16.widen(arg) if dtype_of(x) == BFLOAT16 else arg for x, arg in pairs]
        if dtype_of(expr) != BFLOAT16:
            return self._apply(expr, args, dtype_of(expr))
        return self._narrow(expr, self._apply(expr, args, "float32"))

    def _narrow(self, expr: ir.Expr, value: ir.Expr) -> ir.Expr:
        """The CPU's own rounding drops subnormals, so only what a dot product may read gets it."""
        b, nest = self.b, self.nest
        is_operand = nest.output.tensor in b.paired or b.may_pair("float32")
        if is_operand and value.ty.dtype.lanes == b.cpu.lanes():
            last_steps = subexpressions(nest.values[nest.value])
            if any(map(expr.same_as, last_steps)):
                return b.let(round_operand(value))
        return bfloat16.narrow(b, value)

    def _apply(self, expr: ir.Expr, args: list[ir.Expr], dtype: str) -> ir.Expr:
        """Emit an expression's operation on these operands, for a result of type `dtype`."""
        lanes = SCALAR if all(arg.ty.dtype.lanes == 1 for arg in args) else self.lanes
        if has_vector_code(expr):
            return emit_function(self.b, expr, args[0], lanes)
        if would_fold_as_integers(expr, args):
            args = [self.b.hide(arg) for arg in args]
        elif divides_a_difference(expr) or _counts_truth(expr):
            args[0] = self.b.let(args[0])
        args = [lanes.spread(arg) for arg in args]
        if isinstance(expr, tirx.Max | tirx.Min) or may_wrap(type(expr), expr):
            return vectors.combine(self.b, type(expr), *args)
        by_variable = isinstance(expr, DIVISIONS) and not isinstance(expr.b, tirx.IntImm)
        if by_variable and "int" in dtype and lanes.count > 1:
            return divide(self.b, type(expr), args[0], args[1], dtype, lanes)
        return with_operands(expr, args, lanes.of(dtype))

    def store_output(self) -> None:
        """Emit the nest's value and store it. The lanes must be adjacent in the output."""
        self.store(self.value(self.nest.value))

    def store(self, value: ir.Expr) -> None:
        output = self.nest.output
        buffer = self.b.memories[output.tensor].buffer
        vectors.store(self.b, buffer, self.position(output), value, self.lanes)

    def position(self, access: Access) -> Index:
        """The offset of an access in its buffer, in the first lane."""
        offset = offset_of(self.b, self.nest, access)
        axes = [axis for axis, stride in offset.strides.items() if not is_static(stride, 0)]
        linear = dot((self.env[axis] for axis in axes), (offset.strides[axis] for axis in axes))
        rest = offset.rest if offset.is_affine() else as_index(self.value(offset.rest))
        return linear + rest + self.b.memories[access.tensor].base

    def _is_lanes(self, expr: ir.Expr) -> bool:
        return self.lanes.count > 1 and expr.same_as(self.axis)

    def _variable(self, var: ir.Var) -> ir.Expr:
        if var in self.env:
            if self._is_lanes(var):
                # Named, since TVM's rules for quotients and casts of a ramp are faulty.
                return self.b.let(self.lanes.ramp(self.env[var]), "lanes")
            return as_expr(self.env[var])
        definition = self.nest.values.get(var)
        if definition is None:
            return var  # a symbolic extent or a scalar parameter
        if isinstance(definition, Access):
            return self.b.let(self._load(definition), "x")
        return self.b.let(self.value(definition))

    def _load(self, access: Access) -> ir.Expr:
        lanes, buffer = self.lanes, self.b.memories[access.tensor].buffer
        stride = lane_stride(self.b, self.nest, access, self.axis, lanes)
        offset = offset_of(self.b, self.nest, access)
        if stride is None and (
            places := repeated_places(self.b, self.nest, access, self.axis, lanes)
        ):
            first = Point(self.b, self.nest, self.env).position(access)
            return vectors.load_repeated(self.b, buffer, first, places)
        if stride is None:
            stride, position = 0, as_expr(self.position(access))  # the position is itself a vector
        elif lanes.count == 1 or self.axis in offset.strides:
            position = as_expr(self.position(access))
        else:
            position = as_expr(Point(self.b, self.nest, self.env).position(access))
        if position.ty.dtype.lanes == 1:
            if is_static(stride, 1):
                return vectors.load_wide(self.b, buffer, position, lanes)
            if lanes.count == 1 or (is_static(stride, 0) and not self.under_guard):
                return tirx.BufferLoad(buffer, [position])
            if isinstance(stride, int) and lanes.can_shuffle(stride):
                return vectors.load_strided(self.b, buffer, position, stride, lanes)
            return self._gather(access, lanes.ramp(position, stride))
        return self._gather(access, position + lanes.ramp(0, stride))

    def _gather(self, access: Access, index: ir.Expr) -> ir.Expr:
        lanes, buffer = self.lanes, self.b.memories[access.tensor].buffer
        if lanes.mask is None:
            return tirx.BufferLoad(buffer, [index])
        # A masked lane may be out of range, so it reads the first element, if there is one.
        index = tirx.Select(lanes.mask, index, lanes.spread(as_expr(0)))
        nothing = lanes.spread(tirx.const(0, vectors.element_type(buffer)))
        size = product(access.tensor.shape)
        if isinstance(size, int):
            return tirx.BufferLoad(buffer, [index]) if size else nothing
        return tirx.if_then_else(size > 0, tirx.BufferLoad(buffer, [index]), nothing)

    def _choose(self, condition: ir.Expr, if_true: ir.Expr, if_false: ir.Expr) -> ir.Expr:
        """Emit a guarded choice, reading nothing for the side that is not chosen."""
        open_terms = []
        for term in conjuncts(condition):
            verdict = self.decide(term)
            if verdict is False:
                return self.value(if_false)
            if verdict is None:
                open_terms.append(self.value(term))
        if not open_terms:
            return self.value(if_true)
        b, lanes = self.b, self.lanes
        if all(term.ty.dtype.lanes == 1 for term in open_terms):
            shape = lanes if self._may_vary(if_true) or self._may_vary(if_false) else SCALAR
            result = b.registers(1, shape.of(dtype_of(if_true)))
            with b.when(tirx.all(*open_terms)):
                b.assign(result, 0, shape.spread(self._branch().value(if_true)))
            with b.otherwise():
                b.assign(result, 0, shape.spread(self._branch().value(if_false)))
            return b.let(result[0])
        chosen = b.let(tirx.all(*map(lanes.spread, open_terms)))
        sides = []
        for mask, side in ((chosen, if_true), (tirx.Not(chosen), if_false)):
            both = mask if lanes.mask is None else tirx.And(lanes.mask, mask)
            branch = replace(self._branch(), lanes=Lanes(lanes.count, both), under_guard=True)
            sides.append(lanes.spread(branch.value(side)))
        return tirx.Select(chosen, *sides)

    def _compare_lanes(self, comparison: ir.Expr) -> ir.Expr | None:
        """Compare indices that are linear in the lanes as int32, in one vector instead of two."""
        if self.lanes.count == 1 or dtype_of(comparison.a) != "int64":
            return None
        gap = tirx.Sub(comparison.a, comparison.b)
        if any(var in self.nest.values for var in variables_in(gap)):
            return None
        slope = next(map(as_index, sym.detect_linear_equation(gap, [self.axis])), None)
        if not (isinstance(slope, int) and 0 < abs(slope) * self.lanes.count < _FAR):
            return None
        first = greatest(least(Point(self.b, self.nest, self.env).value(gap), _FAR), -_FAR)
        start = self.lanes.spread(self.b.hide(as_expr(first).astype("int32")))
        return type(comparison)(start, tirx.Ramp(0, -slope, self.lanes.count))

    def _branch(self) -> "Point":
        return replace(self, known=dict(self.known))

    def _may_vary(self, expr: ir.Expr) -> bool:
        """Whether an expression may come out as a vector."""
        reached, reduction = self.nest.reached(expr), self.nest.reduction
        reduced = reduction is not None and reduction.result in reached
        return self.under_guard or reduced or self.axis in reached

    def decide(self, term: ir.Expr) -> bool | None:
        """The value of a condition on indices, if it is the same wherever the loops may be."""
        if term in self.known:
            return bool(int(self.known[term]))
        used = variables_in(term)
        if any(var in self.nest.values for var in used):
            return None
        if any(map(self._is_lanes, used)):
            return None
        folded = self.b.analyzer.simplify(substitute(term, self.env))
        return bool(int(folded)) if isinstance(folded, tirx.IntImm) else None


def lane_stride(
    b: Builder, nest: Nest, access: Access, axis: ir.Var | None, lanes: Lanes
) -> Index | None:
    """How far apart an access's lanes are, if evenly. A vector starts at a multiple of its size."""
    if axis is None or lanes.count == 1:
        return 0
    offset = offset_of(b, nest, access)
    if axis in offset.strides:
        return offset.strides[axis]
    return nest.aligned_stride(offset, axis, lanes.count)


def repeated_places(
    b: Builder, nest: Nest, access: Access, axis: ir.Var, lanes: Lanes
) -> list[int] | None:
    """Where the lanes lie, if runs of them share an element and all are within one vector."""
    offset = offset_of(b, nest, access)
    if lanes.mask is not None or axis in offset.strides:
        return None
    places = nest.aligned_places(offset, axis, lanes.count)
    return places if places and 0 <= min(places) < max(places) < lanes.count else None


def gathers(b: Builder, nest: Nest, expr: ir.Expr, axis: ir.Var, lanes: Lanes) -> float:
    """How many of an expression's loads vectors along an axis scatter. A shuffle counts little."""

    def cost(load: Access) -> float:
        stride = lane_stride(b, nest, load, axis, lanes)
        if not isinstance(stride, int):
            return 0.1 if repeated_places(b, nest, load, axis, lanes) else 1
        return 0 if stride in (0, 1) else 0.1 if lanes.can_shuffle(stride) else 1

    return sum(map(cost, nest.loads(expr)))


def output_lanes(b: Builder, nest: Nest, axis: ir.Var, extent: Index) -> Lanes:
    """Vectors that store along an axis, no wider than it needs."""
    if not is_static(offset_of(b, nest, nest.output).strides[axis], 1):
        return SCALAR
    return lanes_for(b, nest).fitting(extent)


def lanes_for(b: Builder, nest: Nest, dtype: str = "float32") -> Lanes:
    """The widest vectors that can compute a nest, and hold values of this type too."""
    for definition in nest.values.values():
        for part in parts(definition):
            if not isinstance(part, int) and not all(map(_has_vector_form, subexpressions(part))):
                return SCALAR
    return Lanes(b.cpu.lanes(max(DataType(t).itemsize for t in (dtype, nest.output.tensor.dtype))))


def _counts_truth(expr: ir.Expr) -> bool:
    """If such a cast occurs twice, TVM names it, and fails to bound a comparison of vectors."""
    return isinstance(expr, tirx.Cast) and dtype_of(expr.value) == "bool"


def _has_vector_form(node: ir.Expr) -> bool:
    return not isinstance(node, ir.Call) or node.op.name in _VECTOR_CALLS or has_vector_code(node)
