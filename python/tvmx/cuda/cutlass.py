"""Hands large matmuls, with their bias and activation, to CUTLASS.

Importing this registers the code generator. It needs nvcc; the headers come with TVM's wheel.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import IRModule, ir, relax
from tvm.relax.dpl import is_op, wildcard
from tvm.relax.transform import FusionPattern, PatternCheckContext
from tvm.target import Target

from tvmx.cuda.cutlass_library import ACTIVATIONS, ELEMENTS, Gemm, compile_library
from tvmx.kernel.index import estimate, is_static, product, same_shape
from tvmx.kernel.walk import nodes
from tvmx.partition import partition as partition_by
from tvmx.target import MIN_TENSOR_CORE_ARCH, TF32, architecture_of, describe_gpu
from tvmx.transform.rewriter import op_name, shape_of, tensor_dtype

BACKEND = "tvmx_cutlass"
# The library's tile is 128 by 128, so a smaller product would leave most of it empty.
MIN_EXTENT = 128
ALIGNMENT = 8  # elements, which the library reads at once


def partition(mod: IRModule) -> IRModule:
    """Mark each matmul that CUTLASS takes. `tvmx.build` then compiles and links those."""
    return partition_by(mod, patterns(), merge=False, bind_constants=False)


def patterns() -> list[FusionPattern]:
    """Longer patterns come first."""
    found = []
    for activation, has_bias in itertools.product(ACTIVATIONS, (True, False)):
        weights = wildcard()
        transposed = is_op("relax.permute_dims")(weights)
        matmul = is_op("relax.matmul")(wildcard(), transposed | weights)
        root = is_op("relax.add")(matmul, wildcard()) if has_bias else matmul
        root = is_op(activation)(root) if activation else root
        name = "_".join(["matmul", *["bias"] * has_bias, *activation.split(".")[-1:]]).strip("_")
        found.append(FusionPattern(f"{BACKEND}.{name}", root, check=_is_supported))
    return found


def _is_supported(context: PatternCheckContext) -> bool:
    calls = {op_name(call): call for call in context.matched_bindings.values()}
    calls[op_name(context.matched_expr)] = context.matched_expr
    tensors = [x for call in calls.values() for x in (call, *call.args)]
    if not all(isinstance(getattr(x.ty, "shape", None), relax.ShapeExpr) for x in tensors):
        return False
    matmul, dtypes = calls["relax.matmul"], set(map(tensor_dtype, tensors))
    left, right = map(shape_of, matmul.args)
    if len(dtypes) > 1 or dtypes.pop() not in ELEMENTS or len(left) < 2 or len(right) != 2:
        return False
    if (turn := calls.get("relax.permute_dims")) is not None and not _transposes(turn):
        return False
    if (add := calls.get("relax.add")) is not None and not same_shape(
        shape_of(add.args[1]), right[1:]
    ):
        return False
    is_aligned = all(is_static(extent) and extent % ALIGNMENT == 0 for extent in right)
    return is_aligned and min(map(estimate, [product(left[:-1]), *right])) >= MIN_EXTENT


def _transposes(call: ir.Call) -> bool:
    return call.attrs.axes is None or [int(axis) % 2 for axis in call.attrs.axes] == [1, 0]


@tvm.register_global_func(f"relax.ext.{BACKEND}")
def _generate(regions: Sequence[relax.Function], *_: Any) -> list[tvm.runtime.Module]:
    target = Target.current()
    if target.kind.name != "cuda" or architecture_of(target) < MIN_TENSOR_CORE_ARCH:
        raise ValueError(f"CUTLASS needs a CUDA target of sm_{MIN_TENSOR_CORE_ARCH} or later")
    uses_tf32 = TF32 in describe_gpu(target).opt_ins
    gemms = [read_region(region, uses_tf32) for region in regions]
    return [compile_library(gemms, str(target.attrs["arch"]))]


def read_region(region: relax.Function, uses_tf32: bool) -> Gemm:
    inner = [each for each in nodes(region.body, relax.Function) if "Composite" in each.attrs]
    if len(inner) != 1 or nodes(region.body, ir.GenericConst):
        raise ValueError("partition for CUTLASS with merge=False and bind_constants=False")
    calls = {op_name(call): call for call in nodes(inner[0].body, ir.Call) if op_name(call)}
    (outer,) = (call for call in nodes(region.body, ir.Call) if isinstance(call.op, ir.Var))
    given = dict(zip(inner[0].params, outer.args, strict=True))
    places = {param: place for place, param in enumerate(region.params)}
    matmul, turn, add = calls["relax.matmul"], *map(calls.get, ("relax.permute_dims", "relax.add"))
    depth, columns = map(estimate, shape_of(matmul.args[1]))
    return Gemm(
        symbol=str(region.attrs["global_symbol"]),
        dtype=tensor_dtype(matmul),
        uses_tf32=uses_tf32,
        depth=depth,
        columns=columns,
        is_transposed=turn is not None,
        activation=next((name for name in ACTIVATIONS if name in calls), ""),
        left=places[given[matmul.args[0]]],
        right=places[given[matmul.args[1] if turn is None else turn.args[0]]],
        bias=None if add is None else places[given[add.args[1]]],
    )
