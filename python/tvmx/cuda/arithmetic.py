"""Restates what TVM's GPU code generators would print wrongly, or refuse."""

import re
from collections.abc import Collection

import numpy as np
import tvm_ffi
from tvm import DataType, ir, tirx
from tvm.backend.cuda.op import cuda_func_call

from tvmx.kernel.index import variables
from tvmx.kernel.stages import dtype_of, is_call, operands, with_operands
from tvmx.kernel.walk import nodes
from tvmx.legalize.scalars import HALF_DTYPES
from tvmx.target import Gpu

_MAY_OVERFLOW = (tirx.Add, tirx.Sub, tirx.Mul, tirx.LShift, tirx.BitwiseNot)
_SWAPPED = ("sin", "cos", "tan", "tanh", "exp", "exp10", "log", "log2", "log10", "pow")


def with_printable_arithmetic(func: tirx.PrimFunc, gpu: Gpu) -> tirx.PrimFunc:
    misprinted = ["float64", *["bfloat16"] * gpu.has_bfloat16]
    callbacks = [
        (_MAY_OVERFLOW, _wrapping),
        ((tirx.Mod, ir.Call), _in_float32),
        (tirx.Cast, _through_float32),
    ]
    body = tvm_ffi.structural_map(func.body, callbacks)
    constants = ((tirx.FloatImm, tirx.Cast), lambda node: _as_bits(node, misprinted))
    return func.with_body(tvm_ffi.structural_map(body, constants))


def with_branchless_extents(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """A broadcast at run time has `Select` for an extent, and TVM cannot allocate that much."""
    types = [param.ty for param in func.params]
    symbols = set(nodes(types, ir.Var))

    def branchless(select: tirx.Select) -> ir.Expr:
        is_extent = dtype_of(select) == "int64" and not nodes(select, ir.TensorLoad)
        if not is_extent or not symbols.issuperset(variables(select)):
            return select
        gap = select.true_value - select.false_value
        return select.false_value + gap * tirx.Cast("int64", select.condition)

    has_any = nodes(types, tirx.Select)
    return tvm_ffi.structural_map(func, (tirx.Select, branchless)) if has_any else func


def with_exact_math(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """TVM compiles CUDA with `--use_fast_math`, under which `powf(-2, 3)` is NaN.

    That option swaps functions by name, so this calls the exact ones by names that it leaves.
    """

    def exact(node: ir.Expr) -> ir.Expr:
        if not ir.is_prim_expr(node) or dtype_of(node) != "float32":
            return node
        if isinstance(node, tirx.Div):
            return tirx.call_pure_extern("float32", "__fdiv_rn", node.a, node.b)
        if is_call(node, "tirx.sqrt"):
            return tirx.call_pure_extern("float32", "__fsqrt_rn", *node.args)
        if is_call(node, "tirx.sigmoid"):
            one, (x,) = tirx.const(1, "float32"), node.args
            return exact(tirx.Div(one, one + exact(tirx.exp(x * -1))))
        for name in _SWAPPED:
            if is_call(node, f"tirx.{name}"):
                params = ", ".join(["float"] * len(node.args))
                source = f'extern "C" __device__ float __nv_{name}f({params});\n'
                return cuda_func_call(
                    f"__nv_{name}f", *node.args, source_code=source, return_type="float32"
                )
        return node

    return func.with_body(tvm_ffi.structural_map(func.body, ((tirx.Div, ir.Call), exact)))


def _as_bits(node: tirx.FloatImm | tirx.Cast, dtypes: Collection[str]) -> ir.Expr:
    """TVM prints the float64 1e-30 as 0, and an infinite bfloat16 as no number at all.

    Every such constant is hidden, since TVM may fold harmless ones into a harmful one.
    """
    number, dtype = node.value if isinstance(node, tirx.Cast) else node, dtype_of(node)
    if dtype not in dtypes or not isinstance(number, tirx.FloatImm | tirx.IntImm):
        return node
    array = np.array(number.value).astype(dtype)
    bits = array.view(f"uint{8 * array.itemsize}")  # TVM may narrow a signed one
    return tirx.call_intrin(dtype, "tirx.reinterpret", tirx.const(int(bits), str(bits.dtype)))


def _wrapping(node: ir.Expr) -> ir.Expr:
    """C computes on narrow integers as `int`, and does not wrap until it stores."""
    dtype = dtype_of(node)
    if not re.fullmatch(r"u?int(8|16)", dtype):
        return node
    # TVM refuses to fold a negative constant into an unsigned one, and no result needs 32 bits.
    wide = "uint32" if dtype.startswith("u") else "int32"
    return tirx.Cast(dtype, type(node)(*(tirx.Cast(wide, x) for x in operands(node))))


def _in_float32(node: ir.Expr) -> ir.Expr:
    """CUDA has few functions of half floats, and no remainder."""
    if not ir.is_prim_expr(node) or dtype_of(node) not in HALF_DTYPES:
        return node
    args = operands(node)
    if not args or not all(ir.is_prim_expr(x) and dtype_of(x) == dtype_of(node) for x in args):
        return node
    wide = with_operands(node, [tirx.Cast("float32", x) for x in args], "float32")
    return tirx.Cast(dtype_of(node), wide)


def _through_float32(cast: tirx.Cast) -> ir.Expr:
    """CUDA's half floats convert unambiguously only to and from float32."""
    source, result = dtype_of(cast.value), dtype_of(cast)
    if {source, result}.isdisjoint(HALF_DTYPES) or source == result:
        return cast
    if any(
        dtype in ("float32", "float64") or DataType(dtype).lanes > 1 for dtype in (source, result)
    ):
        return cast
    return tirx.Cast(result, tirx.Cast("float32", cast.value))
