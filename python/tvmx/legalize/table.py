"""The table of lowerings, and the two ways to add one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import ir, relax, te
from tvm.ir import Call, Expr
from tvm.relax import BlockBuilder

from tvmx.legalize import minifloats
from tvmx.legalize.scalars import cast, is_minifloat

Lowering = Callable[[BlockBuilder, Call], Expr]
Compute = Callable[..., te.Tensor | Sequence[te.Tensor]]

# Keyed by op name. An op that is not here keeps TVM's lowering.
LOWERINGS: dict[str, Lowering] = {}

# The `op_pattern` of a kernel that fuses as a view does, and of one that FuseOps must leave alone.
INJECTIVE, OPAQUE = 2, 8


@dataclass(frozen=True)
class Op:
    """What a kernel knows of its call, beside the arguments."""

    name: str
    attrs: Any
    shape: list[Expr]  # of the result (the first, if there are several), in the kernel's symbols
    dtype: str


def lowering(*names: str) -> Callable[[Lowering], Lowering]:
    """Register a function that replaces a call. What it emits is lowered in turn."""

    def register(lower: Lowering) -> Lowering:
        LOWERINGS.update({f"relax.{name}": lower for name in names})
        return lower

    return register


def kernel(*names: str, fusable: bool = True) -> Callable[[Compute], Compute]:
    """Register `compute(op, *arguments)` as the one kernel of a call."""

    def register(compute: Compute) -> Compute:
        @lowering(*names)
        def lower(builder: BlockBuilder, call: Call) -> Expr:
            return call_kernel(builder, call, compute, *operands(call), fusable=fusable)

        return compute

    return register


def call_kernel(
    builder: BlockBuilder,
    call: Call,
    compute: Compute,
    *args: Any,
    fusable: bool = True,
    field: int | None = None,
    pattern: int | None = None,
) -> Expr:
    """Return a `call_tir` of `compute(op, *args)` that stands for `call`, or for one field of it.

    A single result is cast to the call's dtype, so `compute` may return a wider one. It never
    sees a minifloat: such tensors reach it, and leave it, as float32. A `pattern` overrules TVM's
    idea of how the kernel may fuse.
    """
    results = result_types(call) if field is None else [call.ty.fields[field]]
    name, dtypes = short_name(call), [str(result.dtype) for result in results]

    def stages(shape: list[Expr], *inputs: Any) -> list[te.Tensor]:
        op = Op(name, call.attrs, shape, "float32" if is_minifloat(dtypes[0]) else dtypes[0])
        out = compute(op, *map(_readable, inputs))
        return list(map(_stored, [out] if isinstance(out, te.Tensor) else out, dtypes))

    # TVM rewrites a float8 buffer inside a fused kernel to another type, and loses its NaNs.
    if not fusable or any(map(is_minifloat, element_dtypes(call))):
        pattern = OPAQUE
    return builder.call_te(
        stages,
        results[0].shape,
        *args,
        primfunc_name_hint=name,
        primfunc_attrs=None if pattern is None else {"op_pattern": pattern},
    )


def _readable(x: Any) -> Any:
    if isinstance(x, list):
        return list(map(_readable, x))
    if isinstance(x, te.Tensor) and is_minifloat(x.dtype):
        return minifloats.decoded(x)
    return x


def _stored(x: te.Tensor, dtype: str) -> te.Tensor:
    if x.dtype == dtype:
        return x
    if is_minifloat(dtype):
        return minifloats.encoded(x, dtype)
    return te.compute(x.shape, lambda *i: cast(x(*i), dtype), name="narrow")


def operands(call: Call) -> list[Any]:
    """Return the arguments of a call, each tuple as a list of its fields."""
    return [list(arg.fields) if isinstance(arg, relax.Tuple) else arg for arg in call.args]


def flat_operands(call: Call) -> list[Expr]:
    return [leaf for arg in operands(call) for leaf in (arg if isinstance(arg, list) else [arg])]


def with_flat_operands(call: Call, leaves: Sequence[Expr]) -> Call:
    """Return the same op on other operands, given in the order of `flat_operands`."""
    rest = iter(leaves)
    args = [
        relax.Tuple([next(rest) for _ in arg]) if isinstance(arg, list) else next(rest)
        for arg in operands(call)
    ]
    return Call(call.op, args, call.attrs, call.ty_args)


def with_literal_tuples(builder: BlockBuilder, call: Call) -> Call:
    """Return the call with each argument that is a tuple written out field by field."""

    def literal(arg: Expr) -> Expr:
        if not isinstance(arg, relax.Var) or not isinstance(arg.ty, relax.TupleType):
            return arg
        return relax.Tuple([builder.emit(arg[n]) for n in range(len(arg.ty.fields))])

    args = list(map(literal, call.args))
    if all(map(Expr.same_as, args, call.args)):
        return call
    return builder.normalize(Call(call.op, args, call.attrs, call.ty_args))


def known_shape(value: Expr) -> list[Expr] | None:
    """Return a tensor's extents or a shape's values. Any other operand counts as a scalar."""
    ty = value.ty
    if isinstance(ty, relax.TensorType):
        return list(ty.shape.values) if isinstance(ty.shape, relax.ShapeExpr) else None
    if isinstance(ty, relax.ShapeType):
        return None if ty.values is None else list(ty.values)
    return []


def knows_result_shape(call: Call) -> bool:
    return all(isinstance(getattr(ty, "shape", None), relax.ShapeExpr) for ty in result_types(call))


def result_types(call: Call) -> list[Any]:
    return list(call.ty.fields) if isinstance(call.ty, relax.TupleType) else [call.ty]


def element_dtypes(call: Call) -> set[str]:
    """Return the dtypes of the tensors that a call reads and writes."""
    types = [operand.ty for operand in flat_operands(call)] + result_types(call)
    return {str(ty.dtype) for ty in types if isinstance(ty, relax.TensorType)}


def short_name(call: Call) -> str:
    return str(call.op.name).rpartition(".")[2]


def is_tensor(value: Expr) -> bool:
    return isinstance(value.ty, relax.TensorType)


def is_constant(value: Expr) -> bool:
    return isinstance(value, ir.GenericConst) and is_tensor(value)


def has_lowering(op: ir.Op) -> bool:
    return op.name in LOWERINGS or op.get_attr("FLegalize") is not None


def stock_lowering(builder: BlockBuilder, call: Call) -> Expr:
    return call.op.get_attr("FLegalize")(builder, call)
