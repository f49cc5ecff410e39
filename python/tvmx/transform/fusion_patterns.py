"""Groups of operators that become one kernel, though FuseOps would keep them apart.

A group's operators are lowered as they are, so a pattern decides the speed but never the result.
"""

import functools
import operator
from collections.abc import Collection

from tvm import relax
from tvm.relax import dpl
from tvm.relax.dpl import DFPattern, wildcard
from tvm.relax.transform import FusionPattern, PatternCheckContext

# How many views may lie between a projection and the attention that reads it in place.
MAX_VIEWS = 5
# How many scales, masks and caps may lie between the scores and their softmax.
MAX_SCORE_STEPS = 4


def fusion_patterns(dtypes: Collection[str] = ("float32",)) -> list[FusionPattern]:
    """Larger patterns come first. A smaller one takes over if an inner value is used outside."""
    attentions = [
        _attention(*(_viewed(depth, joined) for _ in "qkv"))
        for depth, joined in ((MAX_VIEWS, True), (MAX_VIEWS, False), (0, False))
    ]
    groups = {
        "attention": [*(_op("permute_dims", core) for core in attentions), *attentions],
        "transposed_matmul": [_op("matmul", wildcard(), _op("permute_dims", wildcard()))],
    }
    check = functools.partial(_has_known_shapes, dtypes)
    return [
        FusionPattern(f"tvmx.{name}", pattern, check=check)
        for name, patterns in groups.items()
        for pattern in patterns
    ]


def _op(name: str, *operands: DFPattern) -> DFPattern:
    """A call whose further operands, such as a shape, may be anything."""
    return dpl.is_op(f"relax.{name}")(*operands, varg_default_wildcard=True)


def _any_of(*patterns: DFPattern) -> DFPattern:
    return functools.reduce(operator.or_, patterns)


def _viewed(depth: int, joined: bool) -> DFPattern:
    """Anything, behind views and scales. If `joined`, it may be appended to a cache."""
    view = None
    for _ in range(depth):
        source = wildcard() if view is None else view | wildcard()
        choices = [_op(name, source) for name in ("permute_dims", "strided_slice", "broadcast_to")]
        if joined:
            choices.append(_op("concat", dpl.is_tuple([wildcard(), source])))
        if view is not None:
            # Next to its source, a reshape is free and a scale is the source's epilogue.
            choices += [_op("reshape", view), _op("multiply", view, dpl.is_const())]
        view = _any_of(*choices)
    return wildcard() if view is None else view | wildcard()


def _attention(queries: DFPattern, keys: DFPattern, values: DFPattern) -> DFPattern:
    scores = _op("matmul", queries, keys)
    for _ in range(MAX_SCORE_STEPS):
        scores = _any_of(
            scores,
            *(_op(name, scores, wildcard()) for name in ("add", "multiply", "divide")),
            _op("where", wildcard(), scores, wildcard()),
            _op("where", wildcard(), wildcard(), scores),
        )
    weights = _op("nn.softmax", scores)
    guarded = _op("where", _op("isnan", weights), wildcard(), weights)
    return _op("matmul", guarded | weights, values)


def _has_known_shapes(dtypes: Collection[str], context: PatternCheckContext) -> bool:
    values = context.matched_bindings.values()
    calls = [value for value in values if isinstance(value, relax.Call)]
    types = [expr.ty for call in calls for expr in (call, *call.args)]
    tensors = [ty for ty in types if isinstance(ty, relax.TensorType)]
    known = all(isinstance(ty.shape, relax.ShapeExpr) for ty in tensors)
    return known and str(context.matched_expr.ty.dtype) in dtypes
