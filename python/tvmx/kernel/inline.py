"""Turns a kernel's stages into as few loop nests as possible, without repeating real work."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import tvm_ffi
from tvm import ir, tirx

from tvmx.kernel.index import Index, as_expr, as_index, estimate, is_static, product
from tvmx.kernel.nest import Access, Nest, Reduction, empty_nest
from tvmx.kernel.simplify import simplify_index
from tvmx.kernel.stages import (
    Stage,
    StagedKernel,
    Tensor,
    dtype_of,
    is_call,
    operands,
    subexpressions,
    with_operands,
)

# Names are evaluated by recursion, so a chain is cut once its expressions nest this deep.
MAX_NESTING = 120
# Inlining a view copies it to each of its uses.
MAX_VIEW_USES = 32
_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)


@dataclass(frozen=True)
class _Use:
    nest: Nest
    name: ir.Var
    access: Access
    depth: int = 0
    in_reduction: bool = False
    guarded: bool = False  # evaluated only under some condition


@dataclass
class _Inliner:
    kernel: StagedKernel
    uses: dict[Tensor, list[_Use]] = field(default_factory=lambda: defaultdict(list))

    def start_nest(self, stage: Stage) -> Nest:
        nest = empty_nest(stage.tensor)
        self.inline(stage, _Use(nest, nest.value, nest.output))
        return nest

    def inline(self, stage: Stage, use: _Use) -> None:
        """Define the name of a use as the stage's value at the use's coordinates."""
        nest = use.nest
        nest.origins[use.name] = use.access
        pairs = zip(stage.axes, use.access.coords, strict=True)
        env = {axis: coord for axis, coord in pairs if axis is not None}
        if stage.combiner is None:
            nest.values[use.name] = self._rewrite(stage.value, env, use)
            return
        init = self._rewrite(stage.init, env, use)
        axes: list[ir.Var] = []
        for axis, extent in stage.reduced.items():
            env[axis] = 0 if is_static(extent, 1) else tirx.Var(f"k{len(axes)}", "int64")
            if not is_static(env[axis]):
                axes.append(env[axis])
                nest.extents[env[axis]] = extent
        inside = replace(use, in_reduction=True)
        term = self._rewrite(stage.value, env, inside)
        nest.reduction = Reduction(use.name, axes, stage.combiner, init, term)
        nest.values[use.name] = nest.reduction

    def _rewrite(self, expr: ir.Expr, env: dict[ir.Var, Index], at: _Use) -> ir.Expr:
        """Bring a stage's expression into a nest, naming each load."""
        if isinstance(expr, ir.Var):
            value = env.get(expr, expr)
            return as_expr(value).astype(dtype_of(expr))
        at = replace(at, depth=at.depth + 1)
        if isinstance(expr, ir.TensorLoad):
            tensor = self.kernel.tensors[expr.source]
            coords = [
                0 if is_static(extent, 1) else at.nest.simplify(self._coordinate(index, env, at))
                for index, extent in zip(expr.indices, tensor.shape, strict=True)
            ]
            return self._name_load(Access(tensor, tuple(coords)), at)
        if isinstance(expr, tirx.Let):
            name = tirx.Var(expr.var.name, dtype_of(expr.var))
            at.nest.values[name] = self._rewrite(expr.value, env, at)
            return self._rewrite(expr.body, env | {expr.var: name}, at)
        if is_call(expr, "prim.likely"):
            return self._rewrite(expr.args[0], env, at)
        if is_call(expr, "prim.if_then_else"):
            at = replace(at, guarded=True)
        args = [self._rewrite(operand, env, at) for operand in operands(expr)]
        return with_operands(expr, args, dtype_of(expr)) if args else expr

    def _coordinate(self, expr: ir.Expr, env: dict[ir.Var, Index], at: _Use) -> Index:
        """Like `_rewrite`, but in int64 throughout, so that strides stay visible."""
        if isinstance(expr, ir.Var) and expr in env:
            return as_index(env[expr])
        if isinstance(expr, _ARITHMETIC) and dtype_of(expr) in ("int32", "int64"):
            return type(expr)(*(as_expr(self._coordinate(x, env, at)) for x in operands(expr)))
        if isinstance(expr, tirx.Cast) and dtype_of(expr) == "int64" and expr.value in env:
            return self._coordinate(expr.value, env, at)
        return as_index(self._rewrite(expr, env, at))

    def _name_load(self, access: Access, at: _Use) -> ir.Var:
        uses = self.uses[access.tensor]
        for position, use in enumerate(uses):
            if use.nest is at.nest and tvm_ffi.structural_equal(use.access.coords, access.coords):
                uses[position] = replace(
                    use,
                    depth=max(use.depth, at.depth),
                    in_reduction=use.in_reduction or at.in_reduction,
                    guarded=use.guarded or at.guarded,
                )
                return use.name
        name = tirx.Var("x", access.tensor.dtype)
        at.nest.values[name] = access
        uses.append(replace(at, name=name, access=access))
        return name


def plan_nests(kernel: StagedKernel, keep: Collection[Tensor] = ()) -> list[Nest]:
    """Return the nests of a kernel, producers first. Tensors in `keep` get a nest of their own."""
    inliner = _Inliner(kernel)
    nests = []
    for stage in map(_with_simple_indices, reversed(kernel.stages)):
        uses = inliner.uses.pop(stage.tensor, [])
        stored = stage.tensor.param is not None or stage.tensor in keep
        if stored or (uses and not _should_inline(stage, uses)):
            nests.append(inliner.start_nest(stage))
        else:
            for use in uses:
                inliner.inline(stage, use)
    return nests[::-1]


def _with_simple_indices(stage: Stage) -> Stage:
    """Simplify a view's indices while its exact range is known: under a guard it no longer is."""
    load = stage.value
    if not isinstance(load, ir.TensorLoad) or stage.combiner is not None:
        return stage
    nodes = [node for index in load.indices for node in subexpressions(index)]
    if any(isinstance(node, ir.TensorLoad) or dtype_of(node) != "int64" for node in nodes):
        return stage
    pairs = zip(stage.axes, stage.tensor.shape, strict=True)
    extents = {axis: extent for axis, extent in pairs if axis is not None}
    indices = [as_expr(simplify_index(index, extents)) for index in load.indices]
    return replace(stage, value=tirx.BufferLoad(load.source, indices))


def _should_inline(stage: Stage, uses: list[_Use]) -> bool:
    if any(use.depth > MAX_NESTING for use in uses):
        return False
    if stage.combiner is not None:
        return len(uses) == 1 and _is_epilogue(uses[0])
    if _is_view(stage.value):
        return len(uses) <= MAX_VIEW_USES
    if len(uses) > 1:
        return False
    (use,) = uses
    visits = use.nest.size() if use.in_reduction else use.nest.size(use.nest.axes)
    once = estimate(visits) <= estimate(product(stage.tensor.shape))
    # A gather that skips a few elements, or a pad that adds a few, repeats nothing either.
    return once or use.guarded or (use.in_reduction and _is_cheap(stage.value))


def _is_epilogue(use: _Use) -> bool:
    """Whether the use's nest reads each element of the reduction at most once."""
    nest = use.nest
    if nest.reduction is not None or use.guarded:
        return False
    moving = [coord for coord in use.access.coords if not is_static(coord)]
    return len(moving) == len(nest.axes) and set(moving) == set(nest.axes)


def _is_view(value: ir.Expr) -> bool:
    """Whether a stage only picks elements: a reshape, transpose, slice, pad or concat."""
    if is_call(value, "prim.if_then_else"):
        return all(map(_is_view, value.args[1:]))
    return isinstance(value, ir.TensorLoad | tirx.IntImm | tirx.FloatImm)


def _is_cheap(value: ir.Expr) -> bool:
    return not any(
        isinstance(node, tirx.Div)
        or (isinstance(node, ir.Call) and not is_call(node, "tirx.isnan"))
        for node in subexpressions(value)
    )
