"""Emits the values of a nest in one thread: at a point, or at a few adjacent points."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tvm import ir, tirx

from tvmx.cuda.builder import Builder, has_vectors
from tvmx.kernel.axes import offset_of
from tvmx.kernel.extremes import keeping_nan, may_drop_nan, would_fold_as_integers
from tvmx.kernel.index import Env, Index, as_expr, as_index, dot, estimate, is_static, product
from tvmx.kernel.nest import Access, Definition, Nest, Reduction
from tvmx.kernel.simplify import divides_a_difference
from tvmx.kernel.stages import dtype_of, is_call, operands, with_operands
from tvmx.legalize.scalars import limits

LANES = 4


@dataclass(frozen=True)
class Point:
    b: Builder
    nest: Nest
    env: Env
    # Values already emitted at this point. A caller supplies that of the reduction.
    known: dict[ir.Expr, ir.Expr] = field(default_factory=dict)

    def value(self, expr: ir.Expr) -> ir.Expr:
        if expr in self.known:
            return self.known[expr]
        if isinstance(expr, ir.Var):
            self.known[expr] = self._variable(expr)
            return self.known[expr]
        if is_call(expr, "prim.if_then_else"):
            return self._choose(*expr.args)
        args = [self.value(operand) for operand in operands(expr)]
        if would_fold_as_integers(expr, args):
            args = [self.b.hide(arg) for arg in args]
        elif divides_a_difference(expr):
            args[0] = self.b.let(args[0])
        if isinstance(expr, tirx.Max | tirx.Min):
            return combine(self.b, type(expr), *args)
        return with_operands(expr, args, dtype_of(expr)) if args else expr

    def position(self, access: Access) -> Index:
        """The offset of an access in its buffer."""
        offset = offset_of(self.b, self.nest, access)
        axes = [axis for axis, stride in offset.strides.items() if not is_static(stride, 0)]
        linear = dot((self.env[axis] for axis in axes), (offset.strides[axis] for axis in axes))
        rest = offset.rest if offset.is_affine() else as_index(self.value(offset.rest))
        return linear + rest + self.b.memories[access.tensor].base

    def _variable(self, var: ir.Var) -> ir.Expr:
        if var in self.env:
            return as_expr(self.env[var])
        definition = self.nest.values.get(var)
        if definition is None:
            return var  # a symbolic extent or a scalar parameter
        if isinstance(definition, Access):
            buffer = self.b.memories[definition.tensor].buffer
            return self.b.let(buffer[as_expr(self.position(definition))], "x")
        return self.b.let(self.value(definition))

    def _choose(self, condition: ir.Expr, if_true: ir.Expr, if_false: ir.Expr) -> ir.Expr:
        """Emit a guarded choice, reading nothing for the side that is not chosen."""
        b, result = self.b, self.b.registers(1, dtype_of(if_true))
        for arm, side in ((b.when(self.value(condition)), if_true), (b.otherwise(), if_false)):
            with arm:
                b.assign(result, 0, replace(self, known=dict(self.known)).value(side))
        return b.let(result[0])


@dataclass(frozen=True)
class Run:
    """`count` points from `env` on along an axis, starting at a multiple of `count`."""

    b: Builder
    nest: Nest
    env: Env
    axis: ir.Var | None = None
    count: int = 1

    @contextmanager
    def lanes(self, expr: ir.Expr) -> Iterator[tuple[Index, Point]]:
        """Loop over the points, after reading as vectors what an expression needs at each."""
        vectors: dict[ir.Expr, ir.Var] = {}
        if self.count > 1:
            self._read_vectors(expr, vectors, set())
        with self.b.loop(self.count, name="lane", unroll=True) as lane:
            moved = {} if self.axis is None else {self.axis: self.env[self.axis] + lane}
            known = {name: self.b.let(vector[as_expr(lane)]) for name, vector in vectors.items()}
            yield lane, Point(self.b, self.nest, {**self.env, **moved}, known)

    def evaluate(self, expr: ir.Expr, into: ir.Var, first: Index = 0) -> None:
        """Vectors move whole where they can: taking one apart would wait for its arrival."""
        b, definition, start = self.b, self._definition(expr), Point(self.b, self.nest, self.env)
        dtype = str(into.ty.dtype.dtype)
        if isinstance(definition, tirx.FloatImm):
            b.fill_vector(into, first, self.count, definition.astype(dtype))
        elif dtype != dtype_of(expr) or not self._is_whole(definition):
            with self.lanes(expr) as (lane, point):
                b.assign(into, first + lane, point.value(expr).astype(dtype))
        elif isinstance(definition, Access):
            source = b.memories[definition.tensor].buffer
            b.copy(into, first, source, start.position(definition), self.count)
        else:
            assert isinstance(definition, ir.Call)
            condition, *sides = definition.args
            for arm, side in zip(
                (b.when(start.value(condition)), b.otherwise()), sides, strict=True
            ):
                with arm:
                    self.evaluate(side, into, first)

    def store_output(self, totals: ir.Var | None = None, first: Index = 0) -> None:
        """Emit the nest's value and store it. A reduction's terms are already in `totals`."""
        b, nest, output = self.b, self.nest, self.nest.output
        buffer = b.memories[output.tensor].buffer
        staged = b.registers(self.count, output.tensor.dtype) if self._is_vector(output) else None
        with self.lanes(nest.value) as (lane, point):
            if nest.reduction is not None and totals is not None:
                total = _with_init(point, nest.reduction, totals[as_expr(first + lane)])
                point.known[nest.reduction.result] = b.let(total)
            place = (buffer, point.position(output)) if staged is None else (staged, lane)
            b.assign(*place, point.value(nest.value))
        if staged is not None:
            b.copy(buffer, Point(b, nest, self.env).position(output), staged, 0, self.count)

    def _is_vector(self, access: Access) -> bool:
        if self.axis is None or not has_vectors(access.tensor.dtype, self.count):
            return False
        return is_contiguous(self.b, self.nest, access, self.axis, self.count)

    def _is_whole(self, definition: Definition) -> bool:
        """Whether it is a vector in memory, or a choice that is the same at every point."""
        nest = self.nest
        if isinstance(definition, Access):
            return self._is_vector(definition)
        if isinstance(definition, Reduction) or not is_call(definition, "prim.if_then_else"):
            return False
        reached = nest.reached(definition)
        if self.count == 1 or (nest.reduction is not None and nest.reduction.result in reached):
            return False
        return self.axis in reached and self.axis not in nest.reached(definition.args[0])

    def _read_vectors(self, expr: ir.Expr, into: dict[ir.Expr, ir.Var], seen: set[ir.Expr]) -> None:
        if expr in seen:
            return
        seen.add(expr)
        definition = self._definition(expr)
        if self._is_whole(definition):
            into[expr] = self.b.registers(self.count, dtype_of(expr))
            self.evaluate(expr, into[expr])
        elif isinstance(definition, ir.Expr) and not is_call(definition, "prim.if_then_else"):
            for part in operands(definition):
                self._read_vectors(part, into, seen)

    def _definition(self, expr: Definition) -> Definition:
        while isinstance(expr, ir.Var) and expr in self.nest.values:
            expr = self.nest.values[expr]
        return expr


def combine(b: Builder, combiner: type, first: ir.Expr, second: ir.Expr) -> ir.Expr:
    if may_drop_nan(combiner, first):
        return keeping_nan(combiner, b.let(first), b.let(second))
    return combiner(first, second)


def identity(reduction: Reduction) -> ir.Expr:
    dtype, combiner = dtype_of(reduction.term), reduction.combiner
    if combiner in (tirx.Max, tirx.Min):
        return limits(dtype)[combiner is tirx.Min]
    return tirx.const(int(combiner in (tirx.Mul, tirx.And)), dtype)


def _with_init(point: Point, reduction: Reduction, total: ir.Expr) -> ir.Expr:
    init = reduction.init
    if isinstance(init, tirx.IntImm | tirx.FloatImm) and init.value == identity(reduction).value:
        return total
    return combine(point.b, reduction.combiner, point.value(init), total)


def is_contiguous(b: Builder, nest: Nest, access: Access, axis: ir.Var, run: int = LANES) -> bool:
    """Whether each aligned run of an axis reads adjacent elements."""
    offset = offset_of(b, nest, access)
    if axis in offset.strides:
        return is_static(offset.strides[axis], 1)
    return nest.aligned_stride(offset, axis, run) == 1


def largest_load(nest: Nest, expr: ir.Expr) -> Access | None:
    """The access whose pattern matters most to the speed of an expression."""
    return max(nest.loads(expr), key=lambda x: estimate(product(x.tensor.shape)), default=None)


def in_memory_order(
    b: Builder, nest: Nest, axes: list[ir.Var], access: Access | None
) -> list[ir.Var]:
    """Sort axes so that an access walks forwards, with the contiguous one last."""
    if access is None:
        return axes
    strides: Mapping[ir.Var, Index] = offset_of(b, nest, access).strides

    def step(axis: ir.Var) -> float:
        if axis in strides:
            return estimate(strides[axis]) or float("inf")
        return 1 if is_contiguous(b, nest, access, axis) else float("inf")

    return sorted(axes, key=step, reverse=True)
