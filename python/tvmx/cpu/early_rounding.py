"""Rounds a product's left operand in the graph, where the kernel that makes it can take that on.

The operand is then written and read once, in half the bytes, and needs no pass of its own.
"""

from tvm import ir, relax
from tvm.ir.transform import Pass

from tvmx.cpu.bfloat16 import BFLOAT16
from tvmx.cpu.operands import pairs_pay
from tvmx.kernel.index import is_static, product
from tvmx.transform.rewriter import (
    ApplyPlannedRules,
    Graph,
    Rule,
    op_name,
    shape_of,
    tensor_dtype,
    with_args,
)

_CHANNELS_LAST = {"relax.nn.conv1d": "NWC", "relax.nn.conv2d": "NHWC", "relax.nn.conv3d": "NDHWC"}


def RoundOperandsEarly() -> Pass:
    def plan(_: relax.DataflowBlock) -> list[Rule]:
        rounded: dict[ir.Expr, ir.Expr] = {}

        def round_left(graph: Graph, call: ir.Expr) -> ir.Expr | None:
            if not _is_paired_in_place(call):
                return None
            left, right = call.args
            if graph.definition(left) is left:
                return None  # no kernel here makes it
            if left not in rounded:
                rounded[left] = _rounded(graph, left)
            return graph.emit(with_args(call, [rounded[left], right], out_dtype="float32"))

        return [round_left]

    return ApplyPlannedRules(plan, "tvmx.RoundOperandsEarly")


def _is_paired_in_place(call: ir.Expr) -> bool:
    """An operand that needs padding is copied anyway, and that copy rounds it."""
    if (name := op_name(call)) in _CHANNELS_LAST:
        attrs = call.attrs
        is_last = attrs.data_layout == attrs.out_layout == _CHANNELS_LAST[name]
        taps = dict(zip(attrs.kernel_layout, shape_of(call.args[1]), strict=False))
        # A window of 3x3 may go by Winograd, in float32.
        may_transform = all(is_static(taps.get(axis, 1), 3) for axis in "HW")
        if not is_last or attrs.groups != 1 or any(map(int, attrs.padding)) or may_transform:
            return False
    elif name != "relax.matmul" or call.args[1].ty.ndim != 2:
        return False
    if any(tensor_dtype(tensor) != "float32" for tensor in (call, *call.args)):
        return False
    (*rows, columns), depth = shape_of(call), shape_of(call.args[0])[-1]
    return is_static(depth % 2, 0) and pairs_pay(product(rows), columns, depth)


def _rounded(graph: Graph, tensor: ir.Expr) -> ir.Expr:
    if (view := graph.producer(tensor, "relax.reshape")) is not None:
        return graph.reshape(_rounded(graph, view.args[0]), shape_of(tensor))
    return graph.emit(relax.op.astype(tensor, BFLOAT16))
